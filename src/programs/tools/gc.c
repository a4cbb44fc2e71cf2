#include "agent/judge.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "cli/cp_hold.h"
#include "programs/batch/batch.h"
#include "programs/tools/commands.h"
#include "record/project.h"
#include "record/result.h"
#include "rootfs/admit.h"
#include "runtime/runtime.h"
#include "sandbox/recover.h"
#include "workspace/apply/journal.h"
#include "workspace/scan/held.h"
#include "workspace/view/pool.h"
#include "workspace/view/trash.h"
#include <sys/file.h>

enum {
	MOST_NAMED = 20
};

struct collector {
	struct arena *arena;
	const struct store *store;
	int64_t before_ms;
	string_list kept;
};

/* Returns how many changes wait, or -1 if they cannot be listed. */
static ssize_t count_staged(struct arena *arena, const struct store *store, const struct run *run,
			    const char **workspace, struct error *err)
{
	size_t count = 0;
	array_each(folder, stage_folders) {
		AUTO(stage_close) struct stage stage = NO_STAGE;
		struct comparison comparison = { 0 };
		int found = stage_take(arena, run, *folder, 0, &stage, err);
		if (found < 0 || (found && stage_compare(&stage, &comparison, err) < 0))
			return fail_adding(
				err, "it is kept, and `rm -r %s` drops it",
				text_shell_word(arena,
						arena_printf(arena, "%s/runs/%s/%s", store->path,
							     run->id, *folder)));
		*workspace = *workspace ? *workspace : stage.workspace;
		count += comparison.listed;
	}
	return (ssize_t)count;
}

/* There, "." would name only a part of the workspace. */
static bool is_below(struct arena *arena, const char *workspace)
{
	const char *current = path_current(arena),
		   *below = current ? path_within(workspace, current) : NULL;
	return below && *below;
}

static void keep(struct collector *collector, const struct run *run, const char *workspace,
		 size_t staged, size_t held)
{
	auto_arena struct arena arena = { 0 };
	const char *id = run->id;
	vec_push(collector->arena, &collector->kept, arena_strdup(collector->arena, id));
	if (collector->kept.len > MOST_NAMED)
		return;
	json_auto_t *start = audit_first_event(run);
	const char *batch = json_get_text(json_object_get(start, "batch"), "id");
	if (staged)
		say("keeping run %s, which has the only copy of %zu staged change%s; `cordon diff "
		    "%s` lists them, and `cordon export %s %s --drop` drops them%s",
		    id, staged, staged == 1 ? "" : "s", id, id,
		    is_below(&arena, workspace) ? text_shell_word(&arena, workspace) : ".",
		    *batch ? arena_printf(&arena, ", or `cordon export %s . --drop` for every task",
					  batch)
			   : "");
	if (held)
		say("keeping run %s, which has the only copy of %zu file%s moved aside; `cordon "
		    "export %s --held` gives them back, and `rm -r %s` drops them",
		    id, held, held == 1 ? "" : "s", id,
		    text_shell_word(&arena, arena_printf(&arena, "%s/runs/%s/" HELD_FOLDER,
							 collector->store->path, id)));
}

/* A live entry means that it runs, or that its clean-up is still owed. */
static bool open_finished(struct arena *arena, const struct store *store, const char *id,
			  struct run *run)
{
	return strlen(id) == RUN_ID_LEN &&
	       faccessat(store->fd, arena_printf(arena, "live/%s", id), F_OK, 0) < 0 &&
	       run_open(store, id, run) == 0;
}

/* Tidies up after an amendment, a `cp` or a removal of a staged copy that was cut off. */
static int remove_litter(const struct store *store, const char *id, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	AUTO(run_close) struct run run = NO_RUN;
	if (!open_finished(&arena, store, id, &run))
		return 0;
	if (result_catch_up(&run, err) < 0 || tree_remove(run.dir, OUTGOING_FOLDER, err) < 0)
		return -1;
	array_each(folder, stage_folders) {
		AUTO(stage_close) struct stage stage = NO_STAGE;
		if (stage_open(&arena, &run, *folder, &stage, err) == 0 &&
		    stage_drop(&run, *folder, err) < 0)
			return -1;
	}
	return trash_put(&run, run.dir, PRIVATE_FOLDER, err);
}

/* One that an export has written into stays. The log may be a node's, and name any path. */
static void remove_blank(struct arena *arena, const struct store *store, const struct run *run)
{
	json_auto_t *start = audit_first_event(run);
	const char *workspace = json_get_text(json_object_get(start, "workspace"), "path");
	if (text_equal(path_parent(arena, workspace), path_join(arena, store->path, BLANKS_FOLDER)))
		rmdir(workspace);
}

/* Its changes cannot be applied before the batch ends. */
static bool is_of_running_batch(const struct store *store, const struct run *run)
{
	AUTO(batch_folder_close) struct batch_folder batch = NO_BATCH_FOLDER;
	json_auto_t *start = audit_first_event(run);
	struct error ignored;
	pid_t pid;
	return batch_find(store, json_get_text(json_object_get(start, "batch"), "id"), &batch,
			  &ignored) > 0 &&
	       batch_owner(&batch, &pid);
}

/* Returns whether the run was removed, or -1. */
static int remove_if_old(struct collector *collector, const char *id, struct error *err)
{
	const struct store *store = collector->store;
	auto_arena struct arena arena = { 0 };
	AUTO(run_close) struct run run = NO_RUN;
	held_list held = { 0 };
	struct stat st;
	if (!open_finished(&arena, store, id, &run) ||
	    (fstatat(run.dir, RESULT_FILE, &st, 0) < 0 && fstat(run.dir, &st) < 0) ||
	    st.st_mtim.tv_sec * 1000 + st.st_mtim.tv_nsec / 1000000 > collector->before_ms ||
	    is_of_running_batch(store, &run))
		return 0;
	const char *workspace = NULL;
	ssize_t staged = count_staged(&arena, store, &run, &workspace, err);
	if (staged < 0 || held_read(&arena, &run, &held, err) < 0)
		return -1;
	if (staged || held.len) {
		keep(collector, &run, workspace, (size_t)staged, held.len);
		return 0;
	}
	array_each(folder, stage_folders)
		if (stage_drop(&run, *folder, err) < 0)
			return -1;
	remove_blank(&arena, store, &run);
	return run_remove(store, id, err) < 0 ? fail_within(err, "cannot remove run %s", id) : 1;
}

/* Each build makes and removes a folder in its cache, which so has the time of its last use. */
static int prune_builds(struct arena *arena, int dir, const char *folder, int64_t before_ms,
			struct error *err)
{
	auto_close int builds = open_beneath(dir, folder, O_PATH | O_DIRECTORY);
	string_list names = { 0 };
	list_folder(arena, builds, ".", &names);
	vec_each(name, &names) {
		struct stat st;
		auto_close int cache = open_beneath(builds, *name, O_RDONLY | O_DIRECTORY);
		bool is_idle = flock(cache, LOCK_EX | LOCK_NB) == 0 && fstat(cache, &st) == 0 &&
			       nanoseconds(st.st_mtim) / 1000000 < before_ms;
		if (is_idle && identity_remove_tree(builds, *name, err) < 0)
			return fail_within(err, "cannot remove the cache of builds");
		if (!is_idle && prune_builds(arena, cache, BUILD_CONTEXTS, before_ms, err) < 0)
			return -1;
	}
	return 0;
}

int command_gc(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	const char *older_than = call->values[OPTION_OLDER_THAN];
	string_list ids = { 0 }, removed = { 0 }, batches = { 0 };
	uint64_t age_ms = 0;
	if (older_than && parse_duration(older_than, &age_ms, err) < 0)
		return fail_within(err, "--older-than");
	if (store_open(call->arena, &store, err) < 0)
		return -1;
	struct recovery recovery = recover_runs(call->arena, &store, true);
	if (list_folder(call->arena, store.fd, "runs", &ids) < 0)
		return fail_errno(err, "cannot list the runs in %s", store.path);
	struct collector collector = { .arena = call->arena,
				       .store = &store,
				       .before_ms = wall_clock_ms() - (int64_t)age_ms };
	vec_each(id, &ids) {
		int status = remove_litter(&store, *id, err);
		if (status == 0 && older_than)
			status = remove_if_old(&collector, *id, err);
		if (status > 0)
			vec_push(call->arena, &removed, *id);
		if (status < 0) {
			say("%s", err->text);
			recovery.failed++;
		}
	}
	if (collector.kept.len > MOST_NAMED)
		say("keeping %zu more runs that have changes to export; --json lists them all",
		    collector.kept.len - MOST_NAMED);
	store_prune_names(&store);
	if (older_than) {
		runtimes_prune(&store, collector.before_ms);
		recovery.failed +=
			batches_prune(call->arena, &store, collector.before_ms, &batches);
	}
	journals_prune(&store, NULL, true);
	pool_prune(store.fd, older_than ? collector.before_ms : 0);
	if (trash_empty(store.fd, err) < 0 || image_sweep(call->arena, &store, err) < 0 ||
	    projects_prune(call->arena, &store, older_than ? collector.before_ms : 0, err) < 0 ||
	    (older_than &&
	     prune_builds(call->arena, store.fd, BUILDS_FOLDER, collector.before_ms, err) < 0)) {
		say("%s", err->text);
		recovery.failed++;
	}

	json_auto_t *answer = json_pack("{soso}", "cleaned",
					json_texts(recovery.cleaned.at, recovery.cleaned.len),
					"removed", json_texts(removed.at, removed.len));
	if (collector.kept.len)
		json_put(answer, "kept", json_texts(collector.kept.at, collector.kept.len));
	if (batches.len)
		json_put(answer, "removed_batches", json_texts(batches.at, batches.len));
	if (call->values[OPTION_JSON])
		json_print(answer);
	else
		print_line("runs cleaned up: %zu, runs removed: %zu%s", recovery.cleaned.len,
			   removed.len,
			   batches.len ? arena_printf(call->arena, ", batches removed: %zu",
						      batches.len)
				       : "");
	return recovery.failed ? EXIT_REFUSED : 0;
}
