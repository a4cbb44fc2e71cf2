/* What the commands that work on runs share. */
#include "base/text.h"
#include "base/units.h"
#include "cli/cli.h"
#include "record/redact.h"
#include "runtime/runtime.h"
#include "sandbox/recover.h"

int open_state(const struct invocation *call, struct store *store, struct error *err)
{
	if (store_open(call->arena, store, err) < 0)
		return -1;
	recover_runs(call->arena, store, false);
	recover_in_memory(call->arena, store);
	return 0;
}

const char *shown_command(struct arena *arena, const json_t *event)
{
	return text_shell_line(arena, json_strings(arena, json_object_get(event, "argv")));
}

json_t *read_json_argument(const char *path, size_t limit, const char *what, struct error *err)
{
	auto_buf struct buf text = { 0 };
	auto_close int fd = text_equal(path, "-") ? dup(STDIN_FILENO)
						  : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	json_error_t problem;
	if (fd < 0 || read_all(fd, limit, &text) < 0) {
		if (errno == EFBIG)
			error_format(err, 0, "%s: %s may be at most %s", path, what,
				     format_size(limit).text);
		else
			error_format(err, errno, "cannot read %s in %s", what, path);
		return NULL;
	}
	size_t mark = text_starts(buf_text(&text), "\xef\xbb\xbf") ? 3 : 0;
	json_t *value = json_loadb(buf_text(&text) + mark, text.len - mark, JSON_REJECT_DUPLICATES,
				   &problem);
	if (!value)
		error_format(err, 0, "%s:%d:%d: %s must be JSON in UTF-8: %s", path, problem.line,
			     problem.column, what, problem.text);
	return value;
}

void warn_of_unused_policy(const struct invocation *call)
{
	if (!call->policy.file && access("cordon.yaml", F_OK) == 0)
		say("./cordon.yaml is not in use, since a policy is never picked up by itself; add "
		    "-p cordon.yaml");
}

json_t *policy_to_report(struct arena *arena, const struct policy *policy)
{
	json_t *shown = policy_to_json(policy);
	struct redactor redactor = { 0 };
	json_t *env = json_object_get(shown, "env");
	redactor_learn(arena, &redactor, policy);
	redact_json(&redactor, env);
	vec_each(variable, &policy->env)
		if (variable->value && is_secret_name(variable->name, strlen(variable->name)))
			json_put(env, variable->name, json_text(REDACTED));
	vec_each(peer, &policy->peers) {
		env = json_object_get(json_object_get(json_object_get(shown, "peers"), peer->name),
				      "env");
		redact_json(&redactor, env);
		vec_each(variable, &peer->env)
			if (is_secret_name(variable->name, strlen(variable->name)))
				json_put(env, variable->name, json_text(REDACTED));
	}
	return shown;
}

int load_policy_to_report(const struct invocation *call, struct policy *policy, struct error *err)
{
	warn_of_unused_policy(call);
	return policy_load(call->arena, all_runtimes, &call->policy, policy, err);
}

const char *read_format(const struct invocation *call, enum option_id option, const char *plain,
			struct error *err)
{
	bool wants_json = call->values[OPTION_JSON];
	const char *format = call->values[option] ? call->values[option]
			     : wants_json         ? "json"
						  : plain;
	if (!text_equal(format, plain) && !text_equal(format, "html") &&
	    !text_equal(format, "json"))
		error_format(err, 0, "--format: '%s' is not %s, html or json", format, plain);
	else if (wants_json && !text_equal(format, "json"))
		error_format(err, 0, "--json and --format %s contradict each other", format);
	else
		return format;
	return NULL;
}
