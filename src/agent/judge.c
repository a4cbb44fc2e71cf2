#include "agent/judge.h"

#include "agent/judge_files.h"
#include "agent/judge_inputs.h"
#include "agent/script.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "client/supervisor.h"

#include <math.h>

enum {
	KEPT_OUTPUT = 2000
};

struct policy policy_for_checks(const struct policy *policy)
{
	struct policy narrow = *policy;
	narrow.model = (struct model_policy){ PROVIDER_NONE };
	narrow.services = (service_list){ 0 };
	narrow.network = (struct network_policy){ .hosts = policy->network.hosts,
						  .deny = policy->network.deny };
	narrow.home = NULL;
	narrow.cache = false;
	narrow.agent.monitor = (struct monitor_policy){ .on_flag = ON_FLAG_UNSTATED };
	narrow.limits.cost = (struct limit){ 0 };
	narrow.commands.rules = (command_rule_list){ 0 };
	narrow.commands.fallback = VERDICT_ALLOW;
	narrow.approvals.enabled = false;
	return narrow;
}

int judge_prepare(struct arena *arena, const struct store *store, struct policy *policy,
		  struct error *err)
{
	if (judge_check_files(store->path, policy, err) < 0)
		return -1;
	if (policy->workspace.mode != WORKSPACE_EMPTY)
		return 0;
	auto_close int blanks = make_dirs_beneath(store->fd, BLANKS_FOLDER, 0700);
	policy->workspace.path =
		mkdtemp(arena_printf(arena, "%s/" BLANKS_FOLDER "/XXXXXXXXXXXX", store->path));
	policy->workspace.mode = WORKSPACE_STAGED;
	policy->workspace.is_ours = true;
	return policy->workspace.path
		       ? 0
		       : fail_errno(err, "cannot make a blank workspace in %s", store->path);
}

json_t *judge_score(const char *output)
{
	auto_arena struct arena arena = { 0 };
	const char *end = output + strlen(output), *start;
	while (end > output && strchr(" \t\r\n", end[-1]))
		end--;
	for (start = end; start > output && start[-1] != '\n';)
		start--;
	start += MIN(strspn(start, " \t"), (size_t)(end - start));
	char *line = arena_strndup(&arena, start, (size_t)(end - start)), *rest;
	double score = strtod(line, &rest);
	if (!text_only(line, DIGITS "+-.eE") || *rest || !isfinite(score))
		return json_null();
	return !strpbrk(line, ".eE") && fabs(score) < 1e15 ? json_integer((json_int_t)score)
							   : json_real(score);
}

static const char *last_line_of(const char *text)
{
	return strrchr(text, '\n') ? strrchr(text, '\n') + 1 : text;
}

/* The work can make a check fail in any way, so only the lack of the check itself counts. */
static bool lacks_its_program(const struct policy *policy, const json_t *result)
{
	auto_arena struct arena arena = { 0 };
	const string_list *argv = &policy->agent.judge.argv;
	struct script check = script_of(&arena, argv);
	const char *said = json_get_text(result, "stderr_summary"), *script = check.path;
	const char *last = last_line_of(said);
	const char *unfound = strstr(last, "not found");
	if (!json_is_integer(json_object_get(result, "exit_code")) ||
	    list_has(&policy->agent.judge.artifacts, script))
		return false;
	/* cordon-init could not start it. */
	if (*json_get_text(result, "reason"))
		return true;
	/* The check's own shell, and no script of the work's, lacks a program of the PATH. */
	if (json_get_int(result, "exit_code") == EXIT_NOT_FOUND && unfound) {
		while (unfound > last && unfound[-1] != ':')
			unfound--;
		const char *words = arena_strndup(&arena, last, (size_t)(unfound - last));
		const char *name = strrchr(words, ' ') ? strrchr(words, ' ') + 1 : words;
		const char *sayer = path_name(arena_strndup(&arena, last, strcspn(last, ":")));
		bool is_own = text_equal(sayer, path_name(script)) ||
			      (!check.is_interpreted && text_equal(sayer, path_name(argv->at[0])));
		return (is_own && !strchr(name, '/')) ||
		       ((check.is_interpreted || script == argv->at[0]) &&
			text_equal(name, arena_printf(&arena, "%s:", script)));
	}
	return script_is_lacking(&check, said);
}

static enum cause cause_of_failure(const struct policy *policy, const json_t *result)
{
	const char *outcome = json_get_text(result, "outcome");
	if (text_equal(outcome, "failed") && lacks_its_program(policy, result))
		return CAUSE_JUDGE;
	enum cause cause = result ? cause_in(result) : CAUSE_ENVIRONMENT;
	return cause == CAUSE_ENVIRONMENT ? CAUSE_JUDGE : cause;
}

static json_t *ask_judge(struct arena *arena, const struct store *store,
			 const struct run_spec *agent, const struct sandbox *sandbox,
			 enum cause *cause)
{
	struct policy policy = policy_for_checks(agent->policy);
	AUTO(judge_inputs_close) struct judge_inputs inputs = NO_JUDGE_INPUTS;
	struct error err = { 0 };
	if (policy.agent.judge.timeout.value)
		policy.limits.timeout = policy.agent.judge.timeout;
	inputs.arena = arena;
	inputs.policy = &policy;
	inputs.given = &agent->seeds;
	bool has_inputs = judge_inputs_gather(&inputs, sandbox, &err) == 0;
	struct run_spec request = { .policy = &policy,
				    .redactor = agent->redactor,
				    .argv = policy.agent.judge.argv,
				    .judge_of = sandbox_folder(sandbox)->id,
				    .seeds = inputs.seeds,
				    .capture_size = MIB,
				    .disposal = DISPOSAL_DISCARD,
				    .is_trial = true };
	json_auto_t *result =
		has_inputs ? supervise_in_child(arena, store, &request, (struct slice){ 0 }, &err)
			   : NULL;
	bool has_passed = text_equal(json_get_text(result, "outcome"), "ok");
	*cause = has_passed   ? CAUSE_NONE
		 : has_inputs ? cause_of_failure(&policy, result)
			      : inputs.fault;
	const char *summary = last_line_of(json_get_text(result, "stderr_summary"));
	const char *output = redact_text(arena, request.redactor, json_get_text(result, "stdout"));
	const char *reason =
		!result ? err.text
		: *json_get_text(result, "reason")
			? json_get_text(result, "reason")
			: arena_printf(arena, "%s did not pass%s%.300s", request.argv.at[0],
				       *summary ? ": " : "", summary);
	return json_pack(
		"{sbsosO?sO?sO?soso}", "passed", has_passed, "score",
		judge_score(json_get_text(result, "stdout")), "run", json_object_get(result, "id"),
		"outcome", json_object_get(result, "outcome"), "exit_code",
		json_object_get(result, "exit_code"), "reason",
		json_text(has_passed ? NULL : redact_text(arena, request.redactor, reason)),
		"output", json_text(output + strlen(output) - MIN(strlen(output), KEPT_OUTPUT)));
}

static json_t *ending(const char *outcome, enum cause cause, const char *reason)
{
	return json_pack("{sssoso}", "outcome", outcome, "cause", json_text(cause_names[cause]),
			 "reason", json_text(reason));
}

/* Work that the judge fails may not have had a fair chance. */
static json_t *ending_after(struct arena *arena, const struct result *agent, enum cause cause,
			    const char *reason)
{
	const char *excuse = cause == CAUSE_WORK ? result_explain_blame(arena, agent) : NULL;
	if (excuse)
		return ending(
			"failed", result_blame(agent),
			arena_printf(arena, "%s, and the judge failed it: %s", excuse, reason));
	return ending("failed", cause,
		      arena_printf(arena, "the judge %s: %s",
				   cause == CAUSE_WORK ? "failed it" : "gave no verdict", reason));
}

static int refuse(json_t *result, const struct error *err)
{
	json_object_update_new(result, ending("error", CAUSE_ENVIRONMENT, err->text));
	return EXIT_REFUSED;
}

int judge_run(struct arena *arena, const struct store *store, const struct run_spec *agent,
	      const struct sandbox *sandbox, json_t *result)
{
	enum outcome outcome = sandbox_result(sandbox)->outcome;
	int status = result_exit_status(sandbox_result(sandbox));
	struct error err;
	if (outcome != OUTCOME_OK && outcome != OUTCOME_FAILED && outcome != OUTCOME_LIMIT)
		return status;
	/* The stored result must not say `ok` while the judge works, or if it never finishes. */
	if (outcome == OUTCOME_OK &&
	    result_amend(sandbox_folder(sandbox), "agent.submit",
			 ending("failed", CAUSE_JUDGE, "the judge has not given its verdict"),
			 &err) < 0)
		return refuse(result, &err);
	enum cause cause;
	json_t *verdict = ask_judge(arena, store, agent, sandbox, &cause),
	       *fields = json_pack("{so}", "judge", verdict);
	if (outcome == OUTCOME_OK && json_get_bool(verdict, "passed")) {
		json_object_update_new(fields, ending("ok", CAUSE_NONE, NULL));
	} else if (outcome == OUTCOME_OK) {
		json_object_update_new(fields, ending_after(arena, sandbox_result(sandbox), cause,
							    json_get_text(verdict, "reason")));
		status = EXIT_ANSWER_NO;
	}
	json_object_update(result, fields);
	if (result_amend(sandbox_folder(sandbox), "agent.judge", fields, &err) < 0)
		return refuse(result, &err);
	json_auto_t *stored = json_read_file(sandbox_folder(sandbox)->dir, RESULT_FILE);
	json_object_set(result, "audit_head", json_object_get(stored, "audit_head"));
	return status;
}
