#include "base/file.h"
#include "base/programs.h"
#include "base/text.h"
#include "base/tool.h"
#include "cli/cli.h"
#include "record/batches.h"
#include "record/result.h"
#include "sandbox/recover.h"

enum {
	FOLLOW_PERIOD_US = 100000
};

static bool is_empty(const json_t *value)
{
	return json_is_null(value) || (json_is_array(value) && !json_array_size(value)) ||
	       (json_is_object(value) && !json_object_size(value));
}

static void add_fields(struct arena *arena, struct buf *line, const char *prefix, json_t *object)
{
	json_each_member(key, value, object) {
		if (is_empty(value))
			continue;
		if (json_is_object(value)) {
			add_fields(arena, line, arena_printf(arena, "%s%s.", prefix, key), value);
			continue;
		}
		auto_free char *dumped =
			json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | json_exact_reals(value));
		buf_printf(line, " %s%s=%s", prefix, key,
			   json_is_string(value) ? text_shell_word(arena, json_string_value(value))
						 : (char *)must_have(dumped));
	}
}

static void print_event(struct slice text)
{
	static const char *const framing[] = { "v", "seq", "time", "run", "event", "prev" };
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf line = { 0 };
	json_auto_t *event = json_parse(text);
	if (!json_is_object(event)) {
		print_line("damaged: %.*s", (int)text.len, (const char *)text.ptr);
		return;
	}
	buf_printf(&line, "%s %-9s", json_get_text(event, "time"), json_get_text(event, "event"));
	array_each(key, framing)
		json_object_del(event, *key);
	add_fields(&arena, &line, "", event);
	print_line("%s", line.data);
}

static int print_log(const struct invocation *call, const struct store *store,
		     const struct run *run, struct error *err)
{
	AUTO(audit_reader_close) struct audit_reader reader = { 0 };
	pid_t pid;
	if (audit_reader_open(&reader, run, err) < 0)
		return -1;
	for (bool following = call->values[OPTION_FOLLOW], last_pass = false; !last_pass;) {
		last_pass = !following || !live_owner(store, run->id, &pid);
		if (following && last_pass)
			recover_runs(call->arena, store, false);
		while (audit_reader_next(&reader)) {
			bool whole = reader.line[reader.len - 1] == '\n';
			if (!whole && !last_pass) {
				fseeko(reader.file, -(off_t)reader.len, SEEK_CUR);
				break;
			}
			if (call->values[OPTION_JSON])
				fwrite(reader.line, 1, reader.len, stdout);
			else
				print_event((struct slice){ (const uint8_t *)reader.line,
							    reader.len - whole });
		}
		if (fflush(stdout) == 0 && !last_pass)
			usleep(FOLLOW_PERIOD_US);
	}
	return 0;
}

static int check_log(const struct invocation *call, const struct run *run, bool running,
		     struct audit_check *check, struct error *err)
{
	const char *kept = call->values[OPTION_HEAD];
	if (!running && result_catch_up(run, err) < 0)
		return -1;
	json_auto_t *result = running ? NULL : json_read_file(run->dir, RESULT_FILE);
	const char *head = json_get_text(result, "audit_head");
	if (audit_verify(run, kept ? kept : head, check, err) < 0)
		return -1;
	if (kept && !check->wanted_line)
		return fail(
			err,
			"no line has the hash given with --head, so the log was rewritten or cut");
	if (running || text_equal(head, check->head))
		return 0;
	if (!*head)
		return fail(err, "the run has ended but its result is missing or damaged, so the "
				 "log's end is unknown");
	if (!kept && check->wanted_line)
		return fail(err, "lines were added after line %lld, which is the result's head",
			    check->wanted_line);
	return fail(err,
		    "the last line is not the result's head, so the end was cut off or edited");
}

static int verify_log(const struct invocation *call, const struct store *store,
		      const struct run *run)
{
	struct audit_check check = { 0 };
	struct error problem;
	pid_t pid;
	bool running = live_owner(store, run->id, &pid);
	bool intact = check_log(call, run, running, &check, &problem) == 0;
	json_auto_t *answer =
		json_pack("{sssbsbsIso}", "id", run->id, "intact", intact, "running", running,
			  "lines", check.lines, "reason", json_text(intact ? NULL : problem.text));
	if (call->values[OPTION_JSON])
		json_print(answer);
	else if (intact)
		print_line("the log of run %s is intact%s: %lld lines, head %s", run->id,
			   running ? " so far" : "", check.lines, check.head);
	else
		say("the log of run %s is not intact: %s", run->id, problem.text);
	return intact ? 0 : EXIT_ANSWER_NO;
}

struct export
{
	const struct store *store;
	const char *program, *url;
	size_t count;
};

static int export_log(struct export *export, const struct run *run, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_close int log = open_regular(run->dir, AUDIT_FILE, 0);
	struct tool tool = { .folder = ".", .output = STDERR_FILENO, .input = &log };
	if (log < 0)
		return fail_errno(err, "cannot read the audit log of run %s", run->id);
	tool_add(&arena, &tool, export->program, export->url);
	export->count++;
	if (tool_run(&tool, err) == 0)
		return 0;
	const char *own_words = strstr(err->text, "cordon: ");
	return fail(err, "the log of run %s was not sent whole: %s", run->id,
		    arena_strdup(&arena, own_words ? own_words + strlen("cordon: ") : err->text));
}

/* With that of its judge. */
static int export_run(struct export *export, const struct run *run, struct error *err)
{
	AUTO(run_close) struct run judge = NO_RUN;
	json_auto_t *result = json_read_file(run->dir, RESULT_FILE);
	const char *id = json_get_text(json_object_get(result, "judge"), "run");
	if (export_log(export, run, err) < 0)
		return -1;
	return is_plain_name(id) && !json_object_get(result, "node") &&
			       run_open(export->store, id, &judge) == 0
		       ? export_log(export, &judge, err)
		       : 0;
}

static int export_task(void *export, const struct journal_entry *entry, struct error *err)
{
	AUTO(run_close) struct run run = NO_RUN;
	return entry->event == JOURNAL_TASK_START &&
			       run_open(((struct export *)export)->store, entry->run, &run) == 0
		       ? export_run(export, &run, err)
		       : 0;
}

static int export_logs(const struct invocation *call, const struct store *store, struct error *err)
{
	AUTO(batch_folder_close) struct batch_folder batch = NO_BATCH_FOLDER;
	AUTO(run_close) struct run run = NO_RUN;
	struct program program;
	if (call->values[OPTION_VERIFY] || call->values[OPTION_FOLLOW] || call->values[OPTION_JSON])
		return fail(err, "--otlp sends what the log has now, and takes no other option");
	int is_batch = batch_or_run_find(store, call->words.at[0], &batch, &run, err);
	if (is_batch < 0 || program_open(call->arena, "cordon-otlp", &program, err) < 0)
		return -1;
	close(program.fd);
	struct export export = { store, program.path, call->values[OPTION_OTLP] };
	if ((is_batch ? journal_read(batch.dir, export_task, &export, err)
		      : export_run(&export, &run, err)) < 0)
		return -1;
	print_line("logs sent: %zu", export.count);
	return 0;
}

int command_logs(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	AUTO(run_close) struct run run = NO_RUN;
	if (call->values[OPTION_VERIFY] ? call->values[OPTION_FOLLOW] : call->values[OPTION_HEAD])
		return fail(err, "--head goes only with --verify, and --follow only without it");
	const char *head = call->values[OPTION_HEAD];
	if (head && (strlen(head) != 64 || !text_only(head, DIGITS "abcdef")))
		return fail(err, "--head takes a result's audit_head: 64 hex digits in lower case");
	if (open_state(call, &store, err) < 0)
		return -1;
	if (call->values[OPTION_OTLP])
		return export_logs(call, &store, err);
	if (run_find(&store, call->words.at[0], &run, err) < 0)
		return -1;
	return call->values[OPTION_VERIFY] ? verify_log(call, &store, &run)
					   : print_log(call, &store, &run, err);
}
