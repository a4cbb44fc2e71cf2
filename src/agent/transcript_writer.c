#include "agent/transcript_writer.h"

#include "agent/events.h"
#include "agent/script.h"
#include "agent/suspicion.h"
#include "base/base64.h"
#include "base/text.h"
#include "base/units.h"
#include "wire/parser.h"

#define LONGEST_LINE (16 * MIB)
/* Each line is stored with its time, so empty ones would take 70 times limits.output. */
#define MOST_OVERHEAD (64 * MIB)

static struct transcript_writer *transcript_writer_of(const struct observer *observer)
{
	return (struct transcript_writer *)observer;
}

/* They are the answer of a client that does not repeat it at the end. */
static void keep_last_words(struct transcript_writer *writer, const struct act *act)
{
	if (act->kind == ACT_SAY && !act->is_delegated && !writer->has_failed) {
		if (!act->is_part || !writer->is_saying)
			buf_truncate(&writer->last_message, 0);
		buf_add_text(&writer->last_message, act->text);
	}
	if (act->kind != ACT_OUTPUT)
		writer->is_saying = act->kind == ACT_SAY;
}

static void act_on(struct observer *observer, struct arena *arena, const struct act *act)
{
	struct transcript_writer *writer = transcript_writer_of(observer);
	const char *sign = observer->context->policy->agent.decoy_sign;
	writer->has_started |= act->kind == ACT_START;
	writer->refusals += act->kind == ACT_REFUSAL && text_equal(act->name, "classifier");
	if (writer->client && writer->client->mode &&
	    ((act->kind == ACT_START && !text_equal(act->text, writer->client->mode)) ||
	     (act->kind == ACT_TOOL && !writer->has_started)))
		context_blame(
			observer->context, OUTCOME_STOPPED, CAUSE_ENVIRONMENT,
			arena_printf(arena,
				     "%s mode is not on, so the run is stopped; the client %s, "
				     "which happens with a model that lacks it (agent.model)",
				     writer->client->mode,
				     act->kind == ACT_START
					     ? arena_printf(arena,
							    "started %.100s in the mode '%.40s'",
							    act->name, act->text)
					     : "never named its mode"));
	tool_log_take(&writer->tools, observer, arena, act);
	if (act->kind == ACT_RESULT && sign && strstr(act->text, sign))
		context_blame(observer->context, OUTCOME_STOPPED, CAUSE_WORK,
			      "the agent reached a decoy");
	keep_last_words(writer, act);
	if (act->kind != ACT_END)
		return;
	/* An agent in the background ends once more, and does not undo a failure. */
	if (!writer->has_failed && (*act->text || act->is_error)) {
		buf_truncate(&writer->last_message, 0);
		buf_add_text(&writer->last_message, *act->text ? act->text : act->name);
	}
	writer->has_ended = true;
	writer->has_failed |= act->is_error;
}

/* A NUL would hide the rest of `text` from its readers, so only `text_base64` has it. */
static void put_plain_line(struct observer *observer, int stream, struct slice line, json_t *stored)
{
	struct transcript_writer *writer = transcript_writer_of(observer);
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf clean = { 0 };
	const char *text = arena_strndup(&arena, (const char *)line.ptr, line.len);
	if (key_continues(&writer->key_states[stream], text))
		buf_add_text(&clean, REDACTED);
	else
		redact_bytes(observer->context->redactor, &clean, text, line.len);
	if (!memchr(buf_text(&clean), '\0', clean.len)) {
		json_put_bytes(stored, "text", buf_text(&clean), clean.len);
		return;
	}
	json_put(stored, "text_base64", json_text(base64_of(&arena, slice_of(&clean), false)));
	for (size_t i = 0; i < clean.len; i++)
		if (!clean.data[i])
			clean.data[i] = '\xff';
	json_put(stored, "text", json_text(clean.data));
}

/* Likewise in an event, where the sign for a NUL takes its place. */
static void mark_nuls(json_t *value)
{
	auto_buf struct buf text = { 0 };
	const char *bytes = json_string_value(value);
	size_t len = json_string_length(value);
	json_each(item, value)
		mark_nuls(item);
	json_each_member(key, member, value)
		mark_nuls(member);
	if (!bytes || strlen(bytes) == len)
		return;
	for (size_t at = 0; at <= len; at += strlen(bytes + at) + 1)
		buf_printf(&text, "%s%s", at ? "\u2400" : "", bytes + at);
	json_string_set(value, text.data);
}

/* `event` is what cordon-parser made of the line, or NULL. */
static void store_line(struct observer *observer, int stream, struct slice printed, json_t *event)
{
	struct transcript_writer *writer = transcript_writer_of(observer);
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf text = { 0 };
	json_auto_t *line = json_pack("{sissss}", "v", TRANSCRIPT_VERSION, "time",
				      format_moment(wall_clock_ms()).text, "stream",
				      stream == STDOUT_FILENO ? "stdout" : "stderr");
	if (json_is_object(event)) {
		redact_foreign_json(observer->context->redactor, writer->client->event_words,
				    event);
		mark_nuls(event);
		if (writer->client != agent_clients[0])
			json_put(line, "client", json_text(writer->client->name));
		json_put(line, "event", json_incref(event));
	} else {
		put_plain_line(observer, stream, printed, line);
	}
	json_add_line(&text, line);
	writer->written += text.len;
	if (writer->written > MOST_OVERHEAD &&
	    writer->written - MOST_OVERHEAD > observer->context->policy->limits.output.value) {
		context_hit_limit(observer->context, "output");
		return;
	}
	if (writer->file < 0)
		writer->file = openat(observer->context->run.dir, TRANSCRIPT_FILE,
				      O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (writer->file < 0 || write_all(writer->file, text.data, text.len) < 0) {
		int cause = errno;
		if (!workspace_has_filled_disk(observer->workspace))
			context_conclude(
				observer->context, OUTCOME_ERROR,
				arena_printf(&arena,
					     "cannot write the transcript, so the run is ended: %s",
					     strerror(cause)));
	}
	act_list acts = transcript_acts(&arena, line);
	vec_each(act, &acts)
		act_on(observer, &arena, act);
}

/* Without events the lines are withheld: in raw JSON, an escape could hide a secret. */
static void store_unparsed(struct observer *observer, const json_t *events)
{
	struct buf *lines = &transcript_writer_of(observer)->unparsed;
	size_t index = 0;
	for (struct slice rest = slice_of(lines), line; slice_take_until(&rest, '\n', &line);)
		store_line(observer, STDOUT_FILENO, events ? line : slice_of_text(REDACTED),
			   json_array_get(events, index++));
	buf_truncate(lines, 0);
	observer->is_busy = false;
}

static int store_answer(struct observer *observer, struct slice answer, struct error *err)
{
	json_auto_t *events =
		events_decode(slice_of(&transcript_writer_of(observer)->unparsed), answer);
	if (!events)
		return parser_reject(PARSE_EVENTS, err);
	store_unparsed(observer, events);
	return 0;
}

static void fail_to_parse(struct observer *observer, struct error *err)
{
	transcript_writer_of(observer)->parser_failures++;
	error_prefix(err, "cannot read the agent's output, so the run is ended");
	context_fail(observer->context, err);
}

static void receive_events(void *observer, short events)
{
	struct slice answer;
	struct error err;
	int status = parser_receive(PARSE_EVENTS, &answer, &err);
	if (status < 0 || (status > 0 && store_answer(observer, answer, &err) < 0))
		fail_to_parse(observer, &err);
}

static void watch(struct observer *observer, struct loop *loop)
{
	struct parser_wait wait = parser_wait_for(PARSE_EVENTS);
	if (!transcript_writer_of(observer)->parser_failures &&
	    observer->context->phase < PHASE_ENDING)
		loop_watch(loop, (struct watcher){ .fd = wait.fd,
						   .events = wait.events,
						   .handle = receive_events,
						   .user = observer,
						   .is_ready = loop_is_due(loop, wait.deadline) });
}

/*
 * Waits for the events that are still owed, which happens only once the loop has ended. A parser
 * that failed is replaced once, so that the transcript is whole all the same.
 */
static void catch_up(struct observer *observer)
{
	struct transcript_writer *writer = transcript_writer_of(observer);
	auto_arena struct arena arena = { 0 };
	struct slice answer;
	struct error err;
	while (writer->unparsed.len)
		if (writer->parser_failures > 1)
			store_unparsed(observer, NULL);
		else if (parser_ask(&arena, PARSE_EVENTS, slice_of(&writer->unparsed), &answer,
				    &err) < 0 ||
			 store_answer(observer, answer, &err) < 0)
			fail_to_parse(observer, &err);
}

static void end_line(struct observer *observer, int stream)
{
	struct transcript_writer *writer = transcript_writer_of(observer);
	struct buf *line = &writer->lines[stream];
	if (writer->client && stream == STDOUT_FILENO) {
		buf_add(&writer->unparsed, line->data, line->len);
		buf_add_byte(&writer->unparsed, '\n');
	} else {
		store_line(observer, stream, slice_of(line), NULL);
	}
	buf_truncate(line, 0);
}

static void handle(struct observer *observer, int stream, struct slice bytes)
{
	struct transcript_writer *writer = transcript_writer_of(observer);
	struct buf *line = &writer->lines[stream];
	struct error err;
	catch_up(observer);
	for (struct slice part; slice_take_until(&bytes, '\n', &part); end_line(observer, stream))
		buf_add(line, part.ptr, part.len);
	buf_add(line, bytes.ptr, bytes.len);
	if (line->len >= LONGEST_LINE)
		end_line(observer, stream);
	observer->is_busy = writer->unparsed.len > 0;
	if (observer->is_busy && observer->context->phase < PHASE_ENDING &&
	    parser_send(PARSE_EVENTS, slice_of(&writer->unparsed), &err) < 0)
		fail_to_parse(observer, &err);
}

/* The client's exit status is 0 also after an interrupt, and it can be wrong about the rest. */
static const char *why_it_failed(const struct observer *observer,
				 const struct transcript_writer *writer)
{
	if (writer->has_failed)
		return arena_printf(
			observer->context->arena, "the agent ended with an error: %s",
			evidence_in(observer->context->arena, buf_text(&writer->last_message)));
	if (observer->context->result.exit_code != 0)
		return NULL;
	if (!writer->has_started || !writer->has_ended)
		return "the agent ended without saying that it had finished";
	return observer->context->result.usage.turns
		       ? NULL
		       : "the agent says that it has finished, but it made no model call";
}

static void fail_for_surroundings(struct context *context)
{
	const struct result *result = &context->result;
	/* A judge can tell whether the work was done all the same. */
	if (result->exit_code != 0 || context->policy->agent.judge.argv.len)
		return;
	struct result rest = *result;
	if (result->usage.turns)
		rest.model_fault[0] = '\0';
	if (result_blame(&rest) != CAUSE_WORK)
		context_blame(context, OUTCOME_FAILED, result_blame(&rest),
			      result_explain_blame(context->arena, &rest));
}

static void fail_for_missing_script(struct observer *observer)
{
	struct context *context = observer->context;
	const string_list *command = &context->policy->agent.command;
	auto_buf struct buf said = { 0 };
	if (context->result.exit_code <= 0 || context->result.usage.turns || !command->len)
		return;
	struct script script = script_of(context->arena, command);
	capture_join(&observer->captures[STDERR_FILENO], &said);
	if (text_ends(buf_text(&said), "\n"))
		buf_truncate(&said, said.len - 1);
	if (script_is_lacking(&script, buf_text(&said)))
		context_blame(context, OUTCOME_FAILED, CAUSE_ENVIRONMENT,
			      arena_printf(context->arena,
					   "%s, of agent.command, is not in the sandbox",
					   script.module ? script.module : script.path));
}

static void take_answer(struct observer *observer)
{
	struct transcript_writer *writer = transcript_writer_of(observer);
	struct capture *out = &writer->observer.captures[STDOUT_FILENO];
	capture_free(out);
	*out = (struct capture){ observer->captures[STDERR_FILENO].limit };
	capture_add(out, buf_text(&writer->last_message),
		    writer->has_failed ? 0 : writer->last_message.len);
	const char *why =
		observer->context->result.exit_code < 0 ? NULL : why_it_failed(observer, writer);
	if (why)
		context_conclude(observer->context, OUTCOME_FAILED, why);
}

static void attend(struct observer *observer, struct loop *loop)
{
	monitor_link_watch(&transcript_writer_of(observer)->monitor, loop);
}

static void settle(struct observer *observer)
{
	monitor_link_settle(&transcript_writer_of(observer)->monitor);
}

static void end(struct observer *observer)
{
	struct transcript_writer *writer = transcript_writer_of(observer);
	for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
		if (writer->lines[stream].len)
			end_line(observer, stream);
		catch_up(observer);
	}
	observer->context->result.agent = writer->summary =
		json_pack("{sssIsIsI}", "kind", writer->client ? writer->client->name : "command",
			  "tool_calls", writer->tools.calls, "findings", writer->tools.findings,
			  "refused_by_classifier", writer->refusals);
	if (writer->client)
		take_answer(observer);
	fail_for_missing_script(observer);
	fail_for_surroundings(observer->context);
	monitor_link_finish(&writer->monitor);
}

void transcript_writer_init(struct transcript_writer *writer, const struct agent_client *client)
{
	*writer = (struct transcript_writer){ { .handle = handle,
						.watch = watch,
						.end = end,
						.attend = attend,
						.settle = settle,
						.pipes = { -1, -1, -1 } },
					      client,
					      .file = -1,
					      .monitor.socket = -1 };
	writer->tools.open = json_object();
	writer->observer.permitted = json_object();
}

void transcript_writer_close(struct transcript_writer *writer)
{
	close_fd(&writer->file);
	array_each(line, writer->lines)
		buf_free(line);
	buf_free(&writer->unparsed);
	array_each(capture, writer->observer.captures)
		capture_free(capture);
	buf_free(&writer->last_message);
	tool_log_close(&writer->tools);
	monitor_link_close(&writer->monitor);
	json_decref(writer->observer.permitted);
	json_decref(writer->summary);
	json_decref(writer->observer.facts);
}
