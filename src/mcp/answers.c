/* A tool's answer: text for a model, and the same facts as a structure for a program. */
#include <stdio.h>

#include "admission/prompt.h"
#include "base/text.h"
#include "mcp/session.h"
#include "record/result.h"

enum {
	MOST_CHANGES_IN_A_RESULT = 100
};

static bool says_nothing(const json_t *value)
{
	return json_is_null(value) || json_is_false(value) ||
	       (json_is_string(value) && !json_string_length(value)) ||
	       (json_is_array(value) && !json_array_size(value)) ||
	       (json_is_integer(value) && !json_integer_value(value));
}

static json_t *without_escapes(json_t *value)
{
	auto_buf struct buf plain = { 0 };
	struct slice text = json_bytes(value);
	if (!text.len || !memchr(text.ptr, '\033', text.len))
		return json_incref(value);
	strip_control_sequences(text, '\t', &plain);
	return json_text(buf_text(&plain));
}

/* Some clients show a model this in place of the text, so it has only what there is to say. */
static json_t *abridge(json_t *whole)
{
	static const char *const bookkeeping[] = {
		"v",          "id",      "request",       "duration_ms",
		"audit_head", "cleanup", "stdout_base64", "stderr_base64"
	};
	bool is_result = json_object_get(whole, "outcome");
	json_t *brief = must_have(json_object());
	json_each_member(key, value, whole)
		if (!says_nothing(value) || !is_result || text_equal(key, "stdout") ||
		    (text_equal(key, "exit_code") && !json_is_null(value)))
			json_put(brief, key, without_escapes(value));
	json_t *steps = json_array();
	json_each(step, json_object_get(whole, "steps"))
		json_push(steps, abridge(step));
	json_object_update_existing_new(brief, json_pack("{so}", "steps", steps));
	array_each(name, bookkeeping)
		json_object_del(brief, *name);
	if (!text_equal(json_get_text(whole, "outcome"), "failed"))
		json_object_del(brief, "stderr_summary");
	return brief;
}

json_t *answer_of(const char *text, json_t *structure, bool is_error)
{
	json_t *answer = must_have(json_pack("{s[{ssso}]sb}", "content", "type", "text", "text",
					     json_text(text), "isError", is_error));
	if (!structure)
		return answer;
	json_put(answer, "structuredContent", abridge(structure));
	json_put(answer, "_meta", json_pack("{so}", "cordon/result", structure));
	return answer;
}

void job_answer(struct job *job, const char *text, json_t *structure, bool is_error)
{
	job->answer = answer_of(text, structure, is_error);
}

void job_fail(struct job *job, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	job_answer(job, arena_vprintf(&job->arena, format, arguments), NULL, true);
	va_end(arguments);
}

struct short_text job_pending_id(const struct job *job)
{
	struct short_text id;
	(void)snprintf(id.text, sizeof id.text, "call-%lld", job->number);
	return id;
}

static void end_line(struct buf *text)
{
	if (text->len && text->data[text->len - 1] != '\n')
		buf_add_byte(text, '\n');
}

static void add_stream(struct buf *text, const char *heading, const struct capture *capture)
{
	auto_buf struct buf raw = { 0 };
	capture_join(capture, &raw);
	buf_add_text(text, raw.len ? heading : "");
	strip_control_sequences(slice_of(&raw), '\t', text);
	end_line(text);
}

static void add_output(struct buf *text, json_t *structure, const struct job *job)
{
	add_stream(text, "", &job->output);
	add_stream(text, "[stderr]\n", &job->errors);
	result_put_output(structure, &job->output, &job->errors, job->session->served->redactor);
}

static void add_remark(struct buf *text, const char *remark)
{
	if (!*remark)
		return;
	buf_add_text(text, "[cordon: ");
	text_add_escaped(text, remark, strlen(remark));
	buf_add_text(text, "]\n");
}

static void add_notices(struct buf *text, const json_t *result)
{
	json_each(notice, json_object_get(result, "notices"))
		add_remark(text, json_string_value(notice));
	add_remark(text, json_get_text(result, "reason"));
}

void changes_into_answer(json_t *object, size_t most, struct buf *text)
{
	json_t *changes = json_object_get(object, "changes");
	size_t count = json_array_size(changes);
	while (json_array_size(changes) > most)
		json_array_remove(changes, json_array_size(changes) - 1);
	json_each(change, changes) {
		const char *path = json_get_text(change, "path");
		buf_printf(text, "%s ", json_get_text(change, "kind"));
		text_add_escaped(text, path, strlen(path));
		buf_add_text(text, json_get_bool(change, "held") ? " (held)\n" : "\n");
	}
	json_put(object, "changes_omitted",
		 json_integer(count > most ? (json_int_t)(count - most) : 0));
	if (count > most)
		buf_printf(text, "and %zu more\n", count - most);
}

json_t *answer_for_pending(const struct job *job)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf text = { 0 };
	const char *id = arena_strdup(&arena, job_pending_id(job).text);
	const char *reason = arena_printf(
		&arena, "%s. Call `wait` with the id %s for its result, or `cancel`",
		job->approval ? arena_printf(&arena, "the operator must answer first: %s",
					     approval_hint(&arena, job->approval))
			      : "it is still running",
		id);
	json_t *structure =
		json_pack("{sssssosO?}", "outcome", "pending", "pending", id, "reason",
			  json_text(reason), "approval", json_object_get(job->approval, "id"));
	if (job->tool->effect == TOOL_RUNS)
		add_output(&text, structure, job);
	add_remark(&text, reason);
	return answer_of(text.data, structure, false);
}

static void add_ending(struct buf *text, const json_t *result)
{
	const json_t *code = json_object_get(result, "exit_code");
	const json_t *signal = json_object_get(result, "signal");
	json_int_t not_run = json_get_int(result, "steps_not_run");
	if (json_is_integer(code))
		buf_printf(text, "[exit code %lld]\n", json_integer_value(code));
	else if (json_is_integer(signal))
		buf_printf(text, "[killed by signal %lld]\n", json_integer_value(signal));
	if (not_run)
		buf_printf(text, "[step %zu failed, so the %lld after it did not run]\n",
			   json_array_size(json_object_get(result, "steps")), not_run);
}

void answer_with_result(struct job *job, const char *lead)
{
	auto_buf struct buf text = { 0 };
	json_t *result = job->call.reply;
	buf_add_text(&text, lead ? lead : "");
	end_line(&text);
	if (lead)
		json_put(result, "message", json_text(lead));
	add_output(&text, result, job);
	if (job->tool->effect == TOOL_RUNS)
		add_ending(&text, result);
	add_notices(&text, result);
	if (json_array_size(json_object_get(result, "changes")))
		buf_add_text(&text, "[changes]\n");
	changes_into_answer(result, MOST_CHANGES_IN_A_RESULT, &text);
	job_answer(job, buf_text(&text), json_incref(result), job->call.status != 0);
}

bool answer_if_failed(struct job *job)
{
	if (job->call.status)
		answer_with_result(job, NULL);
	return job->call.status != 0;
}
