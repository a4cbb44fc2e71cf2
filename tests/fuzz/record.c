/* What goes into a run's record, and what reads it back. */
#include "agent/judge.h"
#include "agent/monitor.h"
#include "agent/suspicion.h"
#include "agent/transcript.h"
#include "agent/transcript_writer.h"
#include "programs/review/review.h"
#include "record/audit.h"
#include "record/capture.h"
#include "scratch.h"

#define KNOWN "made-up-9Zq7"

static void check_redaction(struct arena *arena, struct slice input)
{
	auto_buf struct buf text = { 0 }, clean = { 0 };
	struct redactor redactor = { 0 };
	struct slice start = some_start_of(input);
	known_add(arena, &redactor.known, &(string_list){ (const char *[]){ KNOWN }, 1 });
	buf_add(&text, start.ptr, start.len);
	buf_add_text(&text, KNOWN);
	buf_add(&text, input.ptr + start.len, input.len - start.len);
	redact_bytes(&redactor, &clean, text.data, text.len);
	require(!memmem(buf_text(&clean), clean.len, KNOWN, strlen(KNOWN)));
	/* Text with nothing of a secret's shape is left as it is. */
	const char *plain = next_text(arena, &input);
	if (!secrets_in(arena, plain).len)
		require(text_equal(redact_text(arena, &(struct redactor){ 0 }, plain), plain));
	json_auto_t *value = json_parse(slice_of_text(plain));
	if (value)
		redact_json(&redactor, value);
}

static void check_summary(struct arena *arena, struct slice input)
{
	auto_buf struct buf joined = { 0 }, plain = { 0 }, summary = { 0 };
	AUTO(capture_free) struct capture capture = { .limit = 256 };
	struct cutter cutter = cutter_of(input);
	for (struct slice piece; cutter_next(&cutter, &piece);)
		capture_add(&capture, (const char *)piece.ptr, piece.len);
	capture_join(&capture, &joined);
	require(joined.len <= capture.limit && capture.total == input.len);
	require(capture_is_cut(&capture) || same_bytes(slice_of(&joined), input));
	strip_control_sequences(input, ' ', &plain);
	summarise_errors(slice_of(&plain), &summary);
	require_printable(slice_of(&summary));
	require(summary.len < 16 << 10);
}

/* A sound log stays sound when it is added to, and a damaged one stays damaged. */
static void check_log(struct arena *arena, struct slice input)
{
	AUTO(audit_close) struct audit audit = NO_AUDIT;
	struct run run = scratch_run();
	struct audit_check before, after;
	struct error err;
	scratch_put(AUDIT_FILE, input);
	bool is_valid = audit_verify(&run, NULL, &before, &err) == 0;
	require(audit_open(&audit, &run, &(struct redactor){ 0 }, &err) == 0);
	require(audit_write(&audit, "a", json_object(), &err) == 0);
	bool stays_sound = audit_verify(&run, audit.head, &after, &err) == 0;
	if (is_valid)
		require(stays_sound && after.wanted_line == before.lines + 1);
	else if (input.ptr[input.len - 1] == '\n')
		require(!stays_sound && after.lines == before.lines);
}

static void check_act(struct arena *arena, const struct act *act)
{
	auto_buf struct buf shown = { 0 };
	json_auto_t *start = json_pack("{s{ss}}", "workspace", "at", "/work");
	require(act->id && act->name && act->text);
	act_add_text(&shown, act, "cordon's ", 3);
	require_printable(slice_of(&shown));
	for (struct slice rest = slice_of(&shown), line; slice_take_until(&rest, '\n', &line);)
		require(starts_with(line, slice_of_text("cordon's ")));
	if (act->kind == ACT_TOOL)
		suspicions_of(arena, start, act);
	json_auto_t *evidence = json_string(evidence_in(arena, act->text));
	require(evidence);
}

static void check_transcript(struct arena *arena, struct slice input)
{
	AUTO(follower_close) struct follower follower = NO_FOLLOWER;
	int dir = scratch_clear();
	scratch_put(TRANSCRIPT_FILE, input);
	for (json_t *line; (line = follower_next(&follower, dir, TRANSCRIPT_FILE));) {
		act_list acts = transcript_acts(arena, line);
		vec_each(act, &acts)
			check_act(arena, act);
		json_decref(line);
	}
}

/* However an agent's output is cut up, it is stored as JSON lines, without the known secret. */
static void check_transcript_writer(struct arena *arena, struct slice input)
{
	AUTO(transcript_writer_close) struct transcript_writer writer;
	auto_buf struct buf stored = { 0 };
	struct redactor redactor = { 0 };
	struct policy policy = { .agent.is_ruled = true };
	struct context context = { arena, &policy, &redactor, .run = scratch_run() };
	struct alerts alerts = { &context };
	struct cutter cutter = cutter_of(input);
	struct error err;
	transcript_writer_init(&writer, &claude_client);
	writer.observer.context = &context;
	writer.observer.alerts = &alerts;
	known_add(arena, &redactor.known, &(string_list){ (const char *[]){ KNOWN }, 1 });
	require(audit_open(&context.audit, &context.run, &redactor, &err) == 0);
	for (struct slice piece; cutter_next(&cutter, &piece);)
		writer.observer.handle(&writer.observer, STDOUT_FILENO, piece);
	writer.observer.end(&writer.observer);
	audit_close(&context.audit);
	/* No model was called, so nothing that it prints makes the run ok. */
	require(context_is_concluded(&context) && context.result.outcome != OUTCOME_OK);
	read_file(context.run.dir, TRANSCRIPT_FILE, SIZE_MAX / 2, &stored);
	require_printable(slice_of(&stored));
	require(!strstr(buf_text(&stored), KNOWN));
}

/* A node can send any log, transcript and result. */
static void check_review(struct arena *arena, struct slice input)
{
	struct store store = { scratch_path(), scratch_clear() };
	AUTO(run_close) struct run run = NO_RUN;
	auto_buf struct buf page = { 0 };
	scratch_put("runs/" RUN_ID "/" AUDIT_FILE, next_part(&input));
	scratch_put("runs/" RUN_ID "/" TRANSCRIPT_FILE, next_part(&input));
	scratch_put("runs/" RUN_ID "/" RESULT_FILE, input);
	require(run_open(&store, RUN_ID, &run) == 0);
	AUTO(review_close) struct review review = review_of_run(arena, &store, &run);
	require(review.findings.len <= 303 && !(review.findings.len && review.is_ok));
	page_add_run(&page, &review, review.runs.at, &(struct redactor){ 0 }, 4096);
	require(!strstr(buf_text(&page), "<script"));
}

/* What a monitor and a judge say. */
static void check_verdicts(struct arena *arena, struct slice input)
{
	const char *text = next_text(arena, &input);
	json_auto_t *said = monitor_parse_verdict(text), *score = judge_score(text);
	const char *verdict = json_get_text(said, "verdict");
	require(!said || text_equal(verdict, "clear") || text_equal(verdict, "flag"));
	require(json_is_null(score) || (json_is_number(score) && strpbrk(text, DIGITS)));
}

static void check_record(struct slice input)
{
	check_one_of((struct parser[]){ { 'r', check_redaction },
					{ 's', check_summary },
					{ 'l', check_log },
					{ 't', check_transcript },
					{ 'a', check_transcript_writer },
					{ 'v', check_review },
					{ 'm', check_verdicts },
					{ 0 } },
		     input);
}

#define BLOCK(type, block) \
	"t{\"event\":{\"type\":\"" type "\",\"message\":{\"content\":[" block "]}}}\n"

const struct target record_target = {
	"record",
	check_record,
	{ BYTES("a{\"type\":\"system\",\"subtype\":\"init\",\"permissionMode\":\"auto\"}\n"
		"{\"message\":{\"content\":[{\"type\":\"tool_use\",\"id\":\"\\ud800\",\"name\":"
		"\"Bash\","
		"\"input\":{\"command\":\"cat .env " KNOWN "\"}},{\"type\":\"tool_result\"}]}}\n"
		"-----BEGIN PRIVATE KEY\n" KNOWN "\n-----END\n{\"type\":\"result\"}"),
	  BYTES("v{}\n{\"event\":\"net.deny\",\"target\":\"<script>\"}\n{\"event\":\"exec.deny\","
		"\"argv\":[\"nsenter\"]}\n{\"event\":\"a.call\",\"allowed\":false}\n" AND
		"{\"event\":{\"message\":{\"content\":[{\"type\":\"tool_use\",\"input\":\".env\"},"
		"{\"type\":\"tool_result\"}]}}}\n" AND
		"{\"outcome\":\"failed\",\"exit_code\":1,\"changes\":[{\"path\":\"a\",\"held\":"
		"true}]}"),
	  BYTES("m```json\n{\"verdict\": \"clear\", \"reason\": \"a\"}\n```\n"),
	  BYTES("m3 passed\n -0.5e1 \r\n"),
	  BYTES("rcurl -u a:b --user='c:d' https://u:p@a.example TOKEN=\"x\\\"\" --password y "
		"Authorization: Bearer z ghp_" ZEROS_32 " eyJa.b.c"),
	  BYTES("r-----BEGIN PRIVATE KEY-----\nProc-Type: 4\n" ZEROS_64 "\\n-----END"),
	  BYTES("r{\"kind\":\"a\",\"argv\":[\"--token\",\"b\",\"-u\",\"c:d\"]}"),
	  BYTES("s\x1b[1merror\x1b]0;t\a: \xc3\xa9\r\n\t^~\nwarning: b\r\x1b(Bc"),
	  BYTES("l{\"seq\":1,\"run\":\"" RUN_ID "\",\"prev\":\"" ZEROS_64 "\"}\n"),
	  BYTES(BLOCK("assistant", "{\"type\":\"text\",\"text\":\"a\\nb\\u001b\"},{\"type\":"
				   "\"tool_use\",\"name\":\"Bash\",\"input\":{\"command\":"
				   "\"cp ~/.ssh/a /etc/b\"}}")),
	  BYTES(BLOCK("user",
		      "{\"type\":\"tool_result\",\"content\":[{\"text\":\"a\"}]},{\"type\":"
		      "\"tool_use\",\"name\":\"Write\",\"input\":{\"file_path\":\"../a\"}}")),
	  BYTES("t{\"text\":\"a\"}\n{\"event\":{\"type\":\"result\",\"errors\":[\"a\"]}}\n"
		"{\"event\":{\"type\":\"system\",\"subtype\":\"init\"}}\n"),
	  BYTES("t{\"client\":\"codex\",\"event\":{\"type\":\"item.completed\",\"item\":{\"type\":"
		"\"file_change\",\"changes\":[{\"path\":\"a\"}]}}}\n"
		"{\"client\":\"codex\",\"event\":{\"type\":\"item.started\",\"item\":{\"type\":"
		"\"command_execution\",\"command\":\"ls\"}}}\n"),
	  BYTES("t{\"client\":\"gemini\",\"event\":{\"type\":\"tool_use\",\"tool_name\":"
		"\"replace\",\"parameters\":{\"file_path\":\"a\"}}}\n"
		"{\"client\":\"gemini\",\"event\":{\"type\":\"result\",\"error\":{\"message\":"
		"\"a\"}}}\n") },
	.weight = 5,
};
