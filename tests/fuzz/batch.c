/* A batch's tasks and journal, and what comes back from Nomad and from a node. */
#include "programs/batch/cluster.h"
#include "programs/batch/progress.h"
#include "scratch.h"
#include "wire/bundle.h"

static void check_task(struct arena *arena, struct slice line)
{
	AUTO(task_close) struct batch_task task = { 0 };
	struct error err = { 0 };
	if (task_parse(arena, line, &task, &err) < 0) {
		require_reason(&err);
		return;
	}
	require(bundle_path_is_plain(task.folder) && !strchr(task.folder, '/'));
	require(strlen(task.id) <= LONGEST_TASK_ID && !task.argv.len != !task.prompt);
	vec_each(file, &task.files)
		require(text_equal(path_clean(arena, "/", file->path) + 1, file->path) &&
			*file->path);
	vec_each(variable, &task.env) {
		const json_t *stated =
			json_object_get(json_object_get(task.json, "env"), variable->name);
		require(!strchr(variable->name, '=') &&
			strlen(variable->value) == json_string_length(stated));
	}
}

static void check_tasks(struct arena *arena, struct slice input)
{
	struct error err;
	int dir = scratch_clear();
	scratch_put("tasks", input);
	auto_close int file = open_regular(dir, "tasks", 0);
	AUTO(line_reader_close) struct line_reader reader = { file };
	for (struct slice line; line_reader_next(&reader, &line, &err) > 0;) {
		require(line.len &&
			(reader.form != FORM_LINES || !memchr(line.ptr, '\n', line.len)));
		check_task(arena, line);
	}
}

/* However it is cut up, the log that is kept verifies, and a result must agree with it. */
static void check_answer(struct arena *arena, struct slice input)
{
	struct run run = scratch_run();
	struct ingest ingest = { arena, &run, .transcript = -1, .room = 32 << 10 };
	struct cutter cutter = cutter_of(next_part(&input));
	struct audit_check check;
	struct error err;
	require(audit_open(&ingest.audit, &run, &(struct redactor){ 0 }, &err) == 0);
	for (struct slice piece; cutter_next(&cutter, &piece);)
		if (ingest_take_record(&ingest, piece, &err) < 0)
			break;
	require(audit_verify(&run, NULL, &check, &err) == 0);
	require(text_equal(check.head, ingest.audit.head) && (ingest.is_ready || !check.lines));
	json_auto_t *result = json_parse(input);
	if (json_is_object(result) && !json_object_get(result, "audit_head"))
		json_put(result, "audit_head", json_text(check.head));
	if (ingest_check_result(&ingest, result, &err) == 0)
		require(check.lines && is_outcome(json_get_text(result, "outcome")));
	audit_close(&ingest.audit);
	close_fd(&ingest.transcript);
	buf_free(&ingest.pending);
}

/* A list of changes reaches nothing outside the copy, though the copy has links that do. */
static void check_changes(struct arena *arena, struct slice input)
{
	json_auto_t *paths = json_parse(input);
	struct error err;
	struct stat st;
	if (!paths)
		return;
	struct run run = scratch_run();
	json_auto_t *header = json_parse(slice_of_text(STAGE_HEADER));
	auto_buf struct buf text = { 0 };
	json_put(json_object_get(header, "watch"), "workspace",
		 json_text(path_join(arena, scratch_path(), "work")));
	json_add_line(&text, header);
	scratch_put("staged/stage.json", slice_of(&text));
	scratch_put("staged/baseline", slice_of_text("end"));
	scratch_put("staged/tree/d/f", input);
	scratch_put("work/f", input);
	require(symlinkat("../../work", run.dir, "staged/tree/l") == 0);
	require(symlinkat("../../work/f", run.dir, "staged/tree/m") == 0);
	json_decref(ingest_take_changes(&(struct ingest){ arena, &run }, paths, -1, &err));
	require(fstatat(run.dir, "work/f", &st, 0) == 0 && st.st_mode == (S_IFREG | 0600));
	require(fstatat(run.dir, "work", &st, 0) == 0 && st.st_mode == (S_IFDIR | 0700));
}

/* An allocation's id goes into a URL, and no later list can put another in its place. */
static void check_allocations(struct arena *arena, struct slice input)
{
	struct placement placed = { arena };
	while (input.len) {
		const char *earlier = placed.allocation;
		json_auto_t *allocations = json_parse(next_part(&input));
		const char *state = nomad_state(arena, allocations, &placed);
		require(strlen(state) < 400 && (!earlier || placed.allocation == earlier));
		require(placed.allocation ? text_only(placed.allocation, DIGITS "abcdef-")
					  : !*state);
	}
}

/* No task counts twice, however damaged the journal is. */
static void check_journal(struct arena *arena, struct slice input)
{
	int dir = scratch_clear();
	struct batch batch = { arena, { "/", dir }, .folder.dir = dir, .count = 9 };
	auto_free struct progress *progress = must_have(calloc(1, sizeof *progress));
	struct error err = { 0 };
	size_t started = 0;
	scratch_put(BATCH_JOURNAL, input);
	require(mkdirat(dir, "live", 0700) == 0);
	auto_close int journal = batch.journal =
		openat(dir, BATCH_JOURNAL, O_WRONLY | O_APPEND | O_CLOEXEC);
	progress->batch = &batch;
	if (!scratch_enter())
		return;
	if (progress_recall(progress, &err) < 0) {
		require_reason(&err);
		return;
	}
	for (size_t number = 1; number <= batch.count; number++)
		started += progress_has_started(progress, number);
	require(progress->ended == started && progress->ok <= started);
}

static void check_batch(struct slice input)
{
	check_one_of((struct parser[]){ { 't', check_tasks },
					{ 'a', check_answer },
					{ 'c', check_changes },
					{ 'n', check_allocations },
					{ 'j', check_journal },
					{ 0 } },
		     input);
}

const struct target batch_target = {
	"batch",
	check_batch,
	{ BYTES("t\xef\xbb\xbf{\"id\":1,\"argv\":[\"a\"],\"stdin\":\"\\u0000\",\"env\":{\"A\":"
		"\"b\"},"
		"\"timeout\":1.5}\r\n\n"),
	  BYTES("t{\"id\":\"a\",\"prompt\":\"p\",\"files\":{\"a/b\":\"c\",\"d\":\"\"},\"allow\":"
		"[\"a.example\"],\"services\":[],\"workspace\":\"w\",\"timeout\":\"1m\"}"),
	  BYTES("t [{\"id\":\"a/0\",\"argv\":[\"]\\\"\"],\"timeout\":null},\n7,]\n"),
	  BYTES("t{\n\"id\":1}\n{}"),
	  BYTES("aready\naudit {\"seq\":1,\"run\":\"" RUN_ID "\",\"prev\":\"" ZEROS_64
		"\",\"event\":\"run.end\",\"outcome\":\"ok\"}\ntranscript {}\nend\n" AND
		"{\"v\":1,\"id\":\"" RUN_ID "\",\"outcome\":\"ok\",\"limit\":null,\"reason\":null,"
		"\"exit_code\":0,\"signal\":null,\"duration_ms\":1,\"stdout\":\"\",\"stderr\":\"\","
		"\"stderr_summary\":\"\",\"denied\":[],\"notices\":[]}"),
	  BYTES("c[{\"path\":\"d\",\"mode\":16877},{\"path\":\"d/f\"},{\"path\":\"l/f\"}]"),
	  BYTES("c[{\"path\":\"m\",\"mode\":33279},{\"path\":\"x\",\"path_base64\":\"bA==\"}]"),
	  BYTES("n[{\"ID\":\"" ZEROS_32 "-abc\",\"NodeName\":\"n\",\"ClientStatus\":\"failed\","
		"\"TaskStates\":{\"task\":{\"Events\":[{\"Type\":\"Terminated\","
		"\"DisplayMessage\":\"m\"}]}}}]" AND "[{\"ID\":\"" ZEROS_32 "-def\"}]"),
	  BYTES("j{\"event\":\"task.start\",\"task\":\"a\",\"number\":1,\"run\":\"" RUN_ID "\"}\n"
		"{\"event\":\"task.end\",\"task\":\"b\",\"number\":9,\"outcome\":\"ok\"}\n"
		"{\"event\":\"task.end\",\"task\":\"c\",\"number\":9,\"outcome\":\"ok\"}\n{\"ev") },
	.weight = 10,
};
