#include "agent/judge.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "cli/cp_hold.h"
#include "programs/batch/batch.h"
#include "programs/tools/commands.h"
#include "programs/tools/gc_reasons.h"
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
	int64_t before_ms;        /* 0 without --older-than */
	string_list kept, caches; /* the latter, which would go, only in a dry run */
	bool is_dry;
	json_t *judges; /* from the run of each judge to the run that it judged */
	json_t *going;  /* its keys: the runs that are removed, or would be */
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

/* The run that this one was a judge or a peer of, or "". */
static const char *served_by(struct arena *arena, const struct collector *collector, const char *id)
{
	AUTO(run_close) struct run run = NO_RUN;
	json_auto_t *start =
		run_open(collector->store, id, &run) == 0 ? audit_first_event(&run) : NULL;
	return arena_strdup(arena, json_object_get(start, "peer_of")
					   ? json_get_text(start, "peer_of")
					   : json_get_text(collector->judges, id));
}

static bool serves_a_stayer(const struct collector *collector, const char *id)
{
	auto_arena struct arena arena = { 0 };
	AUTO(run_close) struct run run = NO_RUN;
	const char *served = served_by(&arena, collector, id);
	return *served && !json_object_get(collector->going, served) &&
	       run_open(collector->store, served, &run) == 0;
}

/* Puts each run after the one that it served. */
static string_list order_runs(struct collector *collector, const string_list *ids)
{
	string_list ranks[3] = { 0 };
	vec_each(id, ids) {
		AUTO(run_close) struct run run = NO_RUN;
		json_auto_t *result = run_open(collector->store, *id, &run) == 0
					      ? json_read_file(run.dir, RESULT_FILE)
					      : NULL;
		const char *judge = json_get_text(json_object_get(result, "judge"), "run");
		if (*judge)
			json_put(collector->judges, judge, json_text(*id));
	}
	vec_each(id, ids) {
		auto_arena struct arena arena = { 0 };
		int rank = json_object_get(collector->judges, *id) ? 1
			   : *served_by(&arena, collector, *id)    ? 2
								   : 0;
		vec_push(collector->arena, &ranks[rank], *id);
	}
	vec_extend(collector->arena, &ranks[0], &ranks[1]);
	vec_extend(collector->arena, &ranks[0], &ranks[2]);
	return ranks[0];
}

/* Returns whether the run was removed, or would be, or -1. */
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
	    gc_is_of_running_batch(store, &run) || serves_a_stayer(collector, id))
		return 0;
	const char *workspace = NULL;
	ssize_t staged = count_staged(&arena, store, &run, &workspace, err);
	if (staged < 0 || held_read(&arena, &run, &held, err) < 0)
		return -1;
	if (staged || held.len) {
		keep(collector, &run, workspace, (size_t)staged, held.len);
		return 0;
	}
	const char *reason = gc_reason_to_keep(store, &run, collector->judges);
	if (reason) {
		vec_push(collector->arena, &collector->kept, id);
		if (collector->kept.len <= MOST_NAMED)
			say("keeping run %s, which %s; `cordon keep --release %s` lets it go", id,
			    reason, id);
		return 0;
	}
	if (collector->is_dry)
		return 1;
	array_each(folder, stage_folders)
		if (stage_drop(&run, *folder, err) < 0)
			return -1;
	remove_blank(&arena, store, &run);
	return run_remove(store, id, err) < 0 ? fail_within(err, "cannot remove run %s", id) : 1;
}

/* Each build makes and removes a folder in its cache, which so has the time of its last use. */
static int prune_builds(struct arena *arena, int dir, const char *folder, int64_t before_ms,
			string_list *planned, struct error *err)
{
	auto_close int builds = open_beneath(dir, folder, O_PATH | O_DIRECTORY);
	string_list names = { 0 };
	list_folder(arena, builds, ".", &names);
	vec_each(name, &names) {
		struct stat st;
		auto_close int cache = open_beneath(builds, *name, O_RDONLY | O_DIRECTORY);
		bool is_idle = flock(cache, LOCK_EX | LOCK_NB) == 0 && fstat(cache, &st) == 0 &&
			       nanoseconds(st.st_mtim) / 1000000 < before_ms;
		if (is_idle && planned)
			vec_push(arena, planned, path_real(arena, fd_path(cache).text));
		else if (is_idle && identity_remove_tree(builds, *name, err) < 0)
			return fail_within(err, "cannot remove the cache of builds");
		if (!is_idle &&
		    prune_builds(arena, cache, BUILD_CONTEXTS, before_ms, planned, err) < 0)
			return -1;
	}
	return 0;
}

/* Returns how many failed. */
static size_t collect_runs(struct collector *collector, string_list ids, bool removes_old,
			   string_list *removed)
{
	struct error err;
	size_t failed = 0;
	ids = removes_old ? order_runs(collector, &ids) : ids;
	vec_each(id, &ids) {
		int status = collector->is_dry ? 0 : remove_litter(collector->store, *id, &err);
		if (status == 0 && removes_old)
			status = remove_if_old(collector, *id, &err);
		if (status > 0) {
			vec_push(collector->arena, removed, *id);
			json_put(collector->going, *id, json_true());
		}
		if (status < 0) {
			say("%s", err.text);
			failed++;
		}
	}
	if (collector->kept.len > MOST_NAMED)
		say("keeping %zu more runs; --json lists them all",
		    collector->kept.len - MOST_NAMED);
	return failed;
}

static int tidy_state(struct arena *arena, const struct store *store, int64_t before_ms,
		      struct error *err)
{
	store_prune_names(store);
	if (before_ms)
		runtimes_prune(store, before_ms);
	journals_prune(store, NULL, true);
	pool_prune(store->fd, before_ms);
	return trash_empty(store->fd, err) < 0 ? -1 : image_sweep(arena, store, err);
}

static int prune_caches(struct collector *collector, struct error *err)
{
	struct arena *arena = collector->arena;
	const struct store *store = collector->store;
	string_list *planned = collector->is_dry ? &collector->caches : NULL;
	int64_t before_ms = collector->before_ms;
	if ((!planned && tidy_state(arena, store, before_ms, err) < 0) ||
	    projects_prune(arena, store, before_ms, planned, err) < 0)
		return -1;
	return before_ms ? prune_builds(arena, store->fd, BUILDS_FOLDER, before_ms, planned, err)
			 : 0;
}

static const char *describe_task(struct arena *arena, const struct store *store, const char *id)
{
	AUTO(run_close) struct run run = NO_RUN;
	json_auto_t *start = run_open(store, id, &run) == 0 ? audit_first_event(&run) : NULL;
	const json_t *batch = json_object_get(start, "batch");
	return batch ? arena_printf(arena, " (%s/%s)", json_get_text(batch, "id"),
				    json_get_text(batch, "task"))
		     : "";
}

static void report(const struct invocation *call, const struct collector *collector,
		   const string_list *cleaned, const string_list *removed,
		   const string_list *batches)
{
	json_auto_t *answer = json_pack("{soso}", "cleaned", json_texts(cleaned->at, cleaned->len),
					"removed", json_texts(removed->at, removed->len));
	if (collector->kept.len)
		json_put(answer, "kept", json_texts(collector->kept.at, collector->kept.len));
	if (batches->len)
		json_put(answer, "removed_batches", json_texts(batches->at, batches->len));
	if (collector->caches.len)
		json_put(answer, "caches", json_texts(collector->caches.at, collector->caches.len));
	if (collector->is_dry)
		json_put(answer, "dry_run", json_true());
	if (call->values[OPTION_JSON]) {
		json_print(answer);
	} else if (collector->is_dry) {
		vec_each(id, removed)
			print_line("would remove run %s%s", *id,
				   describe_task(call->arena, collector->store, *id));
		vec_each(id, batches)
			print_line("would remove %s", *id);
		vec_each(path, &collector->caches)
			print_line("would remove the cache %s", *path);
		print_line("runs to remove: %zu, to keep: %zu; nothing was changed", removed->len,
			   collector->kept.len);
	} else {
		print_line("runs cleaned up: %zu, runs removed: %zu%s", cleaned->len, removed->len,
			   batches->len ? arena_printf(call->arena, ", batches removed: %zu",
						       batches->len)
					: "");
	}
}

int command_gc(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	const char *older_than = call->values[OPTION_OLDER_THAN];
	string_list ids = { 0 }, removed = { 0 }, batches = { 0 };
	json_auto_t *judges = json_object(), *going = json_object();
	struct recovery recovery = { 0 };
	uint64_t age_ms = 0;
	if (older_than && parse_duration(older_than, &age_ms, err) < 0)
		return fail_within(err, "--older-than");
	if (store_open(call->arena, &store, err) < 0)
		return -1;
	struct collector collector = { .arena = call->arena,
				       .store = &store,
				       .is_dry = call->values[OPTION_GC_DRY_RUN],
				       .judges = judges,
				       .going = going };
	if (!collector.is_dry) {
		recovery = recover_runs(call->arena, &store, true);
		recover_in_memory(call->arena, &store);
	}
	collector.before_ms = older_than ? wall_clock_ms() - (int64_t)age_ms : 0;
	if (list_folder(call->arena, store.fd, "runs", &ids) < 0)
		return fail_errno(err, "cannot list the runs in %s", store.path);
	recovery.failed += collect_runs(&collector, ids, older_than, &removed);
	if (older_than)
		recovery.failed += batches_prune(call->arena, &store, collector.before_ms,
						 collector.is_dry ? going : NULL, &batches);
	if (prune_caches(&collector, err) < 0) {
		say("%s", err->text);
		recovery.failed++;
	}
	report(call, &collector, &recovery.cleaned, &removed, &batches);
	return recovery.failed ? EXIT_REFUSED : 0;
}
