#include "sandbox/recover.h"

#include <poll.h>
#include <sys/pidfd.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "confine/cgroup.h"
#include "record/result.h"
#include "runtime/runtime.h"
#include "wire/control.h"
#include "workspace/apply/apply.h"
#include "workspace/apply/settle.h"
#include "workspace/private/ancestor.h"
#include "workspace/view/growth.h"
#include "workspace/view/trash.h"

enum {
	DEATH_TIMEOUT_MS = 10000
};

/* The kernel is already killing the sandbox. The sweep must not start before that is done. */
static void await_death(struct arena *arena, pid_t init)
{
	auto_close int pidfd = init > 0 ? pidfd_open(init, 0) : -1;
	const char *name = cgroup_read(arena, arena_printf(arena, "/proc/%d", init), "comm");
	if (pidfd >= 0 &&
	    (text_equal(name, "cordon-init\n") || text_equal(name, "cordon-bridge\n")))
		poll(&(struct pollfd){ pidfd, POLLIN, 0 }, 1, DEATH_TIMEOUT_MS);
}

static int undo(struct arena *arena, const struct run *run, const json_t *notes,
		struct sweep_report *report, struct error *err)
{
	const json_t *saved_sweep_plan = json_object_get(notes, "watch"),
		     *init = json_object_get(notes, "init_pid");
	struct sweep_plan sweep_plan;
	if (json_get_int(notes, "v") > RECORD_VERSION)
		return fail(err, "a newer version of cordon started it");
	await_death(arena, (pid_t)json_integer_value(init));
	unlinkat(run->dir, CONTROL_SOCKET, 0);
	auto_close int stage = open_beneath(run->dir, STAGE_FOLDER, O_PATH | O_DIRECTORY);
	growth_release_reserve(stage, false);
	int status = boundary_recover(run, notes, err);
	json_each(path, json_object_get(notes, "cgroups"))
		if (json_is_string(path) &&
		    text_starts(path_name(json_string_value(path)), "cordon-") &&
		    cgroup_remove(json_string_value(path), err) < 0)
			status = -1;
	/* Without a process nothing ran, and what appeared between requests is the operator's. */
	if (!init || !saved_sweep_plan || json_get_bool(notes, "idle") ||
	    json_get_bool(notes, WARM_NOTE))
		return status;
	/* A cgroup that stays is no reason to leave a new hook in place. */
	if (sweep_plan_from_json(arena, saved_sweep_plan, &sweep_plan, err) < 0)
		return -1;
	return sweep(arena, &sweep_plan, run, NULL, report, err) < 0 ? -1 : status;
}

/* Returns the workspace's changes, or NULL. They stay whatever goes wrong, so that is only a
 * notice. */
static json_t *keep_staged(struct arena *arena, const struct run *run, string_list *notices)
{
	auto_arena struct arena own = { 0 };
	struct stage stages[STAGE_FOLDER_COUNT];
	int found[STAGE_FOLDER_COUNT];
	struct error errs[STAGE_FOLDER_COUNT];
	json_t *changes = NULL;
	trash_put(run, run->dir, PRIVATE_FOLDER, errs);
	for (int i = 0; i < STAGE_FOLDER_COUNT; i++)
		found[i] = stage_take(&own, run, stage_folders[i], DEATH_TIMEOUT_MS, &stages[i],
				      &errs[i]);
	if (found[0] > 0 && !noted_head(&own, run))
		note_head(run, view_head(&own, &stages[0], found[1] > 0 ? &stages[1] : NULL));
	for (int i = 0; i < STAGE_FOLDER_COUNT; i++) {
		struct comparison comparison;
		int status = found[i] == 0  ? stage_drop(run, stage_folders[i], &errs[i])
			     : found[i] < 0 ? -1
					    : stage_compare(&stages[i], &comparison, &errs[i]);
		if (found[i] > 0 && status == 0) {
			export_tidy(&stages[i]);
			hold_unsure(&stages[i], &comparison);
			changes = i == 0 ? comparison_to_json(&comparison) : changes;
			if (comparison.listed)
				vec_push(arena, notices,
					 describe_waiting(arena, run->id, &comparison));
			status = stage_settle(&stages[i], &comparison, &errs[i]);
		}
		if (status < 0)
			vec_push(arena, notices, arena_strdup(arena, errs[i].text));
		stage_close(&stages[i]);
	}
	return changes;
}

static int mark_lost(const struct run *run, const struct sweep_report *report, json_t *changes,
		     bool cleaned, struct error *err)
{
	static const struct redactor shapes_only;
	AUTO(audit_close) struct audit audit = NO_AUDIT;
	struct result result = { .id = run->id,
				 .outcome = OUTCOME_LOST,
				 .exit_code = -1,
				 .duration_ms = -1,
				 .reason = "the supervisor died, and the sandbox with it",
				 .changes = changes,
				 .held = report->held,
				 .notices = report->notices,
				 .cleanup_incomplete = !cleaned };
	if (audit_open(&audit, run, &shapes_only, err) < 0)
		return -1;
	return result_record(&result, run, &audit, err);
}

static int recover(struct arena *arena, const struct store *store, const struct run *run,
		   bool has_result, struct error *err)
{
	json_auto_t *notes = live_read(run);
	if (!notes)
		return fail_errno(err, "cannot read its live entry");
	struct sweep_report report = { 0 };
	string_list lines = { 0 };
	struct error unrecorded;
	int status = undo(arena, run, notes, &report, err), recorded = 0;
	if (json_get_bool(notes, SERVED_NOTE) || json_get_bool(notes, WARM_NOTE))
		return status < 0 ? -1 : run_remove(store, run->id, err);
	json_auto_t *changes =
		run->dir >= 0 && !has_result ? keep_staged(arena, run, &report.notices) : NULL;
	if (run->dir >= 0 && !has_result)
		recorded = mark_lost(run, &report, changes, status == 0, &unrecorded);
	else if (run->dir >= 0 && status == 0)
		recorded = result_amend(run, "run.cleanup",
					json_pack("{soss}", "held",
						  json_texts(report.held.at, report.held.len),
						  "cleanup", "complete"),
					&unrecorded);
	describe_sweep(arena, run->id, &report, &lines);
	vec_each(line, &lines)
		say("run %s, which was cut off: %s", run->id, *line);
	if (status == 0 && recorded < 0)
		*err = unrecorded;
	return status < 0 || recorded < 0 ? -1 : 0;
}

struct recovery recover_runs(struct arena *arena, const struct store *store, bool retry)
{
	struct recovery recovery = { 0 };
	string_list ids = { 0 };
	if (list_folder(arena, store->fd, "live", &ids) < 0) {
		say("cannot look for runs to clean up after: %s", strerror(errno));
		recovery.failed++;
	}
	vec_each(id, &ids) {
		AUTO(run_close) struct run run = NO_RUN;
		struct error err;
		int claimed = strlen(*id) == RUN_ID_LEN ? live_claim(store, *id, &run, &err) : 0;
		if (claimed == 0)
			continue;
		bool has_result = faccessat(run.dir, RESULT_FILE, F_OK, 0) == 0;
		if (has_result && !retry)
			continue;
		if (claimed < 0 || recover(arena, store, &run, has_result, &err) < 0) {
			say("cannot clean up after run %s: %s", *id, err.text);
			recovery.failed++;
			continue;
		}
		live_release(store, &run);
		vec_push(arena, &recovery.cleaned, *id);
	}
	return recovery;
}

void recover_in_memory(struct arena *arena, const struct store *own)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	const char *path = store_path_in_memory(arena);
	struct error ignored;
	struct stat st;
	/* Anyone can make that name, and a link would choose the folder. */
	if (lstat(path, &st) == 0 && S_ISDIR(st.st_mode) && !text_equal(path, own->path) &&
	    store_open_at(arena, path, &store, &ignored) == 0)
		recover_runs(arena, &store, true);
}
