/* Applies a synced view's changes to the host, as an export that nobody had to ask for. */
#include <fcntl.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/apply/apply.h"
#include "workspace/apply/clashes.h"
#include "workspace/apply/configs.h"
#include "workspace/apply/database.h"
#include "workspace/apply/objects.h"
#include "workspace/apply/settle.h"
#include "workspace/git/folder.h"
#include "workspace/private/private.h"
#include "workspace/view/extract.h"
#include "workspace/view/layer.h"
#include "workspace/view/leftovers.h"
#include "workspace/view/trash.h"

enum {
	SETTLED_MS = 900, /* a little under the quiet that is waited for, since files have a coarse
			     clock */
	MOST_LOGGED = 100,
	MOST_NAMED = 10
};

static bool is_recent(int64_t changed)
{
	int64_t age = age_ms(changed);
	return age > -SETTLED_MS && age < SETTLED_MS;
}

/* A file that is gone may be half of a rename, and its folder tells how long ago. */
static bool is_being_written(const struct stage *stage, const struct staged_change *change)
{
	auto_arena struct arena arena = { 0 };
	struct stat st;
	if (change->mode)
		return !S_ISDIR(change->mode) && is_recent(change->after.in_copy.changed);
	for (const char *path = change->path; *path;) {
		auto_close int folder =
			entry_open(stage->tree, path = path_parent(&arena, path), &st);
		if (folder >= 0 && S_ISDIR(st.st_mode))
			return is_recent(stamp_of(&st).changed);
	}
	return true;
}

/* A database is left alone while it has a journal, and so while a process has it open for writing.
 */
static void mark_busy_databases(const struct stage *stage, struct comparison *comparison)
{
	vec_each(change, &comparison->changes) {
		auto_arena struct arena arena = { 0 };
		const char *members[DATABASE_FILES];
		if (!comparison->has_database_journal || !is_database_journal(change->path))
			continue;
		database_members(&arena, change->path, members);
		bool is_busy = database_has_journal(stage->tree, change->path) ||
			       array_any(member, members,
					 comparison_find(comparison, *member) &&
						 comparison_find(comparison, *member)->is_busy);
		array_each(member, members)
			if (is_busy && comparison_find(comparison, *member))
				comparison_find(comparison, *member)->is_busy = true;
	}
}

static void mark_busy_repositories(const struct stage *stage, struct comparison *comparison)
{
	for (struct staged_change *first = comparison->changes.at, *end; first && first->path;
	     first = end) {
		end = end_of_repository(stage, first);
		bool is_busy = vec_any(lock, &comparison->git_locks,
				       in_same_repository(stage, *lock, first->path));
		for (const struct staged_change *change = first; change < end; change++)
			is_busy |= change->is_busy;
		for (struct staged_change *change = first; change < end; change++)
			change->is_busy |=
				is_busy &&
				(change->config || is_git_state(stage, change->path, change->mode));
	}
}

/* Returns whether any is being written just now. */
static bool leave_out_busy(struct export_job *job, enum occasion occasion)
{
	bool is_written = false;
	vec_each(change, &job->comparison->changes) {
		change->is_busy =
			occasion != WHEN_COMMAND_ENDS && is_being_written(job->stage, change);
		is_written |= change->is_busy;
	}
	mark_busy_databases(job->stage, job->comparison);
	mark_busy_repositories(job->stage, job->comparison);
	vec_each(change, &job->comparison->changes)
		change->chosen &= !change->is_busy;
	return is_written;
}

/* What was decided on the view could have been swapped since, so the snapshot is judged itself. */
static int judge_snapshot(struct export_job *job, struct error *err)
{
	struct stage *stage = job->stage;
	vec_each(change, &job->comparison->changes) {
		if (!change->chosen || !change->mode)
			continue;
		stage_pause(stage);
		change->config = NULL;
		change->held = why_held(stage, workspace_of(stage), change->path);
		judge_config(stage, change);
		change->chosen = !change->held || (change->config && change->config->merge.carried);
		if (original_describe(stage, &change->after, stage->tree, change->path, err) < 0)
			return -1;
		change->after.flags |= stamp_is_racy(change->after.in_copy) ? 0 : UNSURE;
	}
	return 0;
}

static json_t *describe_sync(const struct export_job *job)
{
	json_t *paths = json_array();
	json_int_t count = 0;
	vec_each(change, &job->comparison->changes)
		if (change->chosen && !change->implied && !change->conflict &&
		    count++ < MOST_LOGGED)
			json_push(paths, json_text(change->path));
	return json_pack("{sosIso}", "root", json_text(job->stage->workspace), "count", count,
			 "paths", paths);
}

static int export_chosen(struct private_view *view, struct export_job *job, struct error *err)
{
	json_t *fields = describe_sync(job);
	if (!json_get_int(fields, "count"))
		json_decref(fields);
	else if (!context_record(view->workspace->context, "sync", fields))
		return fail(err, "nothing was applied, since the audit log cannot be written");
	if (export_apply(job, err) < 0)
		return -1;
	const struct staged_change *failed = NULL;
	vec_each(change, &job->comparison->changes) {
		view->workspace->views->has_applied_index |=
			change->done && is_git_index(job->stage, change->path);
		if (!failed && change->chosen && change->problem && !change->conflict &&
		    !change->waits_for)
			failed = change;
	}
	return failed ? fail(err, "cannot apply %s: %s", failed->path, failed->problem) : 0;
}

/* The host is about to have these folders too, and the overlay must not merge the two. */
static int cut_off_new_folders(const struct export_job *job, struct error *err)
{
	vec_each(change, &job->comparison->changes)
		if (job->stage->is_layer && change->chosen && S_ISDIR(change->mode) &&
		    !S_ISDIR(change->found.mode) &&
		    layer_make_opaque(job->stage->tree, change->path) < 0)
			return fail_errno(err, "cannot mark %s in the view", change->path);
	return 0;
}

static void tally_done(struct private_view *view, const struct comparison *comparison)
{
	const struct workspace *workspace = view->workspace;
	json_auto_t *done = json_array();
	vec_each(change, &comparison->changes)
		if (change->done && !change->implied &&
		    (workspace->options.capture_size || workspace->refresh))
			json_push(done, staged_change_to_json(change));
	tally_add(&view->applied, done);
}

/* The view goes on being used, so a copy of its changes is what is judged and moved. */
static int export_snapshot(struct private_view *view, struct export_job *job, struct error *err)
{
	struct stage *stage = job->stage;
	struct error later;
	int tree = stage->tree;
	auto_close int snapshot =
		cut_off_new_folders(job, err) < 0
			? -1
			: extract_changes(stage, job->comparison, STAGE_SNAPSHOT, true, err);
	if (snapshot < 0)
		return -1;
	int status = vec_any(change, &job->comparison->changes, change->chosen && change->is_busy);
	if (status == 0) {
		stage->tree = snapshot;
		status = judge_snapshot(job, err) < 0 ? -1 : export_chosen(view, job, err);
		stage->tree = tree;
		tally_done(view, job->comparison);
		if (stage_absorb(stage, job->comparison, status < 0 ? &later : err) < 0)
			status = -1;
	}
	trash_put(stage->run, stage->dir, STAGE_SNAPSHOT, &later);
	return status;
}

/* `make` on the host, or in the next run, must see what `touch` did. */
static void apply_times(struct stage *stage, const struct comparison *comparison)
{
	vec_each(touched, &comparison->touched) {
		struct original *original = stage_find(stage, touched->path);
		const struct timespec times[] = { { .tv_nsec = UTIME_OMIT },
						  time_of_nanoseconds(touched->modified) };
		struct stat st;
		auto_close int handle =
			open_beneath(stage->host, touched->path, O_PATH | O_NOFOLLOW);
		stage_pause(stage);
		/* Another name of the file may lie outside, as in a package manager's store. */
		if (handle < 0 || fstat(handle, &st) < 0 ||
		    !original_matches(original, handle, &st) || st.st_nlink > 1 ||
		    utimensat(AT_FDCWD, fd_path(handle).text, times, 0) < 0 ||
		    fstat(handle, &st) < 0)
			continue;
		original->modified = nanoseconds(st.st_mtim);
		original->on_host = stamp_of(&st);
	}
}

int view_apply(struct private_view *view, struct comparison *comparison, enum occasion occasion,
	       struct error *err)
{
	struct stage *stage = &view->stage;
	struct export_job job = { stage, comparison, .kind = EXPORT_SYNC };
	if (!comparison->changes.len && !comparison->touched.len)
		return 0;
	if (export_choose(&job, err) < 0)
		return -1;
	bool is_written = occasion < WHEN_IDLE && leave_out_busy(&job, occasion);
	if (is_written && occasion == WHEN_QUIET)
		return 1;
	apply_times(stage, comparison);
	if (occasion == AT_THE_END)
		return job.chosen ? export_chosen(view, &job, err) : 0;
	export_leave_out_stuck(&job);
	int status = job.chosen ? export_snapshot(view, &job, err) : 0;
	comparison_count(comparison);
	return status < 0 ? -1 : status || is_written;
}

static void add_name(struct buf *names, size_t *count, const char *path)
{
	if (++*count <= MOST_NAMED)
		buf_printf(names, "%s%.300s", names->len ? ", " : "", path);
}

static const char *and_more(struct arena *arena, size_t count)
{
	return count > MOST_NAMED ? arena_printf(arena, " and %zu more", count - MOST_NAMED) : "";
}

void view_describe_waiting(const struct private_view *view, const struct comparison *comparison,
			   const struct refresh_report *report)
{
	struct arena *arena = report->arena;
	const struct stage *stage = &view->stage;
	const char *id = stage->run->id, *top = view->root->is_workspace ? "" : stage->workspace;
	auto_buf struct buf held = { 0 }, conflicts = { 0 };
	size_t held_count = 0, conflict_count = 0;
	bool keeps_history = false, keeps_worktree = false, is_locked = false;
	vec_each(change, &comparison->changes) {
		if (change->done || change->implied)
			continue;
		const char *path = path_join(arena, top, change->path);
		if (change->removes_history)
			*(is_of_worktree(stage, change->path) ? &keeps_worktree : &keeps_history) =
				true;
		is_locked |= change->conflict == CONFLICT_LOCKED;
		if (change->held && !change->removes_history) {
			vec_push(arena, report->held, path);
			add_name(&held, &held_count, path);
		} else if (change->conflict == CONFLICT_IN_FILE ||
			   change->conflict == CONFLICT_IN_DATABASE) {
			add_name(&conflicts, &conflict_count, path);
		}
	}
	if (held_count)
		list_printf(arena, report->notices,
			    "held back for you to read first: %s%s; "
			    "`cordon diff %s` says why, and `cordon export %s --held%s` applies %s",
			    held.data, and_more(arena, held_count), id, id,
			    stage_is_incomplete(&view->stage) ? " ." : "",
			    held_count > 1 ? "them" : "it");
	if (keeps_history)
		list_printf(arena, report->notices,
			    "the repository was removed or replaced inside, and stays on the host; "
			    "`cordon export %s --held %s` applies that too",
			    id, *top ? text_shell_word(arena, top) : ".git");
	else if (keeps_worktree)
		vec_push(arena, report->notices, KEPT_WORKTREE);
	if (conflict_count)
		list_printf(arena, report->notices,
			    "conflict: the host's version stays and the sandbox's waits, for %s%s; "
			    "`cordon export %s --to DIR` copies "
			    "that for merging, and `cordon export %s PATH --drop` forgets it",
			    conflicts.data, and_more(arena, conflict_count), id, id);
	if (is_locked)
		list_printf(arena, report->notices,
			    "git on the host has a lock in the repository, so the sandbox's "
			    "commits wait; `cordon export %s` applies them once it is gone",
			    id);
	describe_kept_repositories(arena, stage, comparison, report->notices);
	const char *leftovers = leftovers_describe(arena, stage, comparison);
	if (leftovers)
		vec_push(arena, report->notices, leftovers);
}
