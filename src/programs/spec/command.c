#include "programs/spec/spec.h"

#include "base/file.h"
#include "base/text.h"
#include "programs/spec/command.h"
#include "record/redact.h"

static const char *verify_command(const struct invocation *call)
{
	const char *file = call->policy.file;
	return arena_printf(call->arena, "cordon verify%s%s%s", file ? " -p " : "",
			    file ? text_shell_word(call->arena, file) : "",
			    call->policy.overrides.len ? " with the same options" : "");
}

/* A variable's value stays out. */
static const char *options_given(const struct invocation *call)
{
	auto_buf struct buf text = { 0 };
	vec_each(option, &call->policy.overrides) {
		bool is_variable =
			option->kind == OVERRIDE_ENV ||
			(option->kind == OVERRIDE_SET && text_starts(option->value, "env"));
		const char *value = is_variable ? arena_strndup(call->arena, option->value,
								strcspn(option->value, "="))
						: option->value;
		bool is_switch = text_equal(option->flag, "--staged") ||
				 text_equal(option->flag, "--direct");
		buf_printf(&text, "%s%s%s%s", text.len ? " " : "", option->flag,
			   is_switch ? "" : " ",
			   is_switch ? "" : text_shell_word(call->arena, value));
	}
	return text.len ? arena_strdup(call->arena, text.data) : "no options";
}

int command_spec(const struct invocation *call, struct error *err)
{
	const char *format = read_format(call, OPTION_FORMAT, "md", err);
	AUTO(store_close) struct store store = { .fd = -1 };
	auto_buf struct buf text = { 0 };
	struct redactor redactor = { 0 };
	struct policy policy;
	if (!format || load_policy_to_report(call, &policy, err) < 0 ||
	    open_state(call, &store, err) < 0)
		return -1;
	json_auto_t *spec = spec_write(call->arena, &store, &policy, options_given(call),
				       verify_command(call), err);
	if (!spec)
		return -1;
	json_put(spec, "policy", policy_to_report(call->arena, &policy));
	/* It is made to be handed on. */
	redactor_learn(call->arena, &redactor, &policy);
	redact_json(&redactor, spec);
	if (text_equal(format, "json"))
		json_add_line(&text, spec);
	else
		(text_equal(format, "md") ? document_as_markdown : document_as_html)(spec, &text);
	if (write_all(STDOUT_FILENO, text.data, text.len) < 0)
		return fail_errno(err, "cannot write to stdout");
	const json_t *todo = json_object_get(spec, "todo");
	/* The document itself is often on its way to a file. */
	json_each(item, isatty(STDOUT_FILENO) ? NULL : todo)
		say("not done: %s", json_string_value(item));
	return json_array_size(todo) ? EXIT_ANSWER_NO : 0;
}
