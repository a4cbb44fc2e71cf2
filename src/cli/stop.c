#include <sys/file.h>

#include "base/path.h"
#include "base/text.h"
#include "cli/cli.h"
#include "client/call.h"
#include "client/stop.h"
#include "sandbox/recover.h"
#include "sandbox/run.h"
#include "workspace/scan/held.h"

static void say_held(struct arena *arena, const struct run *run)
{
	struct sweep_report report = { 0 };
	held_list files = { 0 };
	string_list lines = { 0 };
	struct error err;
	if (held_read(arena, run, &files, &err) < 0)
		say("%s", err.text);
	vec_each(file, &files)
		vec_push(arena, &report.held, path_join(arena, file->root, file->path));
	describe_sweep(arena, run->id, &report, &lines);
	vec_each(line, &lines)
		say("%s", *line);
}

/* Lists what --export applied. Returns false if it left a change that is not held back. */
static bool list_exported(const json_t *result)
{
	bool is_whole = true;
	json_each(change, json_object_get(result, "changes")) {
		const json_t *exported = json_object_get(change, "exported");
		if (json_is_true(exported))
			print_line("%-13s %s", json_get_text(change, "kind"),
				   json_get_text(change, "path"));
		else if (exported && !json_get_bool(change, "held"))
			is_whole = false;
	}
	fflush(stdout);
	return is_whole;
}

/* The image of a set-up is packed after its sandbox has ended. Returns whether one was made. */
static bool await_image(const struct run *run, int lock)
{
	flock(lock, LOCK_SH);
	json_auto_t *result = json_read_file(run->dir, RESULT_FILE);
	bool has_failed = text_equal(json_get_text(result, "outcome"), "failed");
	if (has_failed || !*json_get_text(result, "digest")) {
		say("%s", has_failed ? json_get_text(result, "reason")
				     : "the build was cut off, so no image was made");
		return false;
	}
	print_line("%s", json_get_text(result, "digest"));
	return true;
}

/* A detached supervisor has no stderr, so this prints its notices. False if --export failed. */
static bool say_ending(struct arena *arena, const struct store *store, const char *id)
{
	AUTO(run_close) struct run run = NO_RUN;
	json_auto_t *start = run_open(store, id, &run) == 0 ? audit_first_event(&run) : NULL;
	auto_close int building = open_regular(run.dir, SETUP_LOCK, 0);
	if (building >= 0)
		return await_image(&run, building);
	json_auto_t *result =
		json_get_bool(start, "gateway") ? json_read_file(run.dir, RESULT_FILE) : NULL;
	if (text_equal(json_get_text(result, "outcome"), "stopped"))
		json_object_del(result, "reason");
	bool is_whole = list_exported(result);
	if (result)
		say_held(arena, &run);
	say_notices(result);
	return is_whole;
}

int command_stop(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	string_list ids = { 0 };
	if (open_state(call, &store, err) < 0 ||
	    stop_and_wait(call->arena, &store, &call->words, &ids, err) < 0)
		return -1;
	int status = 0;
	vec_each(id, &ids)
		if (!say_ending(call->arena, &store, *id))
			status = EXIT_REFUSED;
	return status;
}
