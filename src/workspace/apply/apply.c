/*
 * The order of an export. A change that the host already has counts as done, which is what lets an
 * export that was cut off be run again.
 */
#include "workspace/apply/apply.h"

#include <sys/statvfs.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/apply/clashes.h"
#include "workspace/apply/configs.h"
#include "workspace/apply/folder_lock.h"
#include "workspace/apply/journal.h"
#include "workspace/apply/place.h"
#include "workspace/apply/renames.h"
#include "workspace/git/folder.h"
#include "workspace/scan/held.h"

#define CHANGED_ON_HOST \
	"it was changed on the host meanwhile; `--to DIR` copies the staged version for merging, " \
	"and `--drop` forgets it"
#define TAKEN "a different file of that name is there already; move it away, or use another folder"

enum {
	ROOM_FOR_A_FILE = 8192,
	/* Others lock folders too, as `flock . make` does. Each file is still checked by itself. */
	SYNC_LOCK_TIMEOUT_MS = 3000,
	LIVE_LOCK_TIMEOUT_MS = 100
};

static int open_top(const char *path)
{
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	return open_beneath(slash, path + 1, O_PATH | O_DIRECTORY);
}

bool export_covers(const struct export_job *job, const char *path)
{
	return vec_any(named, &job->paths, path_within(*named, path)) || !job->paths.len;
}

/* A file needs the new folders above it. */
static bool is_on_the_way(const struct export_job *job, const struct staged_change *change)
{
	if (!S_ISDIR(change->mode) || (change->before && S_ISDIR(change->before->mode)))
		return false;
	return vec_any(named, &job->paths, path_within(change->path, *named));
}

/*
 * The sandbox never saw a hidden file, and git has no copy, so only its own name gives it up. What
 * incomplete changes would destroy, and a repository's history, need their own name or a folder's.
 */
static bool is_spared(const struct export_job *job, const struct staged_change *change)
{
	return (!job->to || text_equal(job->to, job->stage->workspace)) &&
	       ((change->replaces_hidden && !list_has(&job->paths, change->path)) ||
		((change->is_unsure || change->removes_history) && !job->paths.len));
}

int export_choose(struct export_job *job, struct error *err)
{
	const struct stage *stage = job->stage;
	auto_close int top = job->to ? open_top(job->to) : -1;
	if (!job->to && !job->drops && stage->host < 0)
		return fail(
			err,
			"the workspace %s was moved, removed or replaced by a link; put it back, "
			"or use --to DIR",
			stage->workspace);
	if (!job->to && !job->drops)
		mark_conflicts(stage, job->comparison);
	vec_each(change, &job->comparison->changes) {
		if (!export_covers(job, change->path) &&
		    (job->drops || !is_on_the_way(job, change)))
			continue;
		if (job->to && !change->held)
			change->held =
				why_held(stage, (struct export_site){ top, job->to }, change->path);
		change->chosen =
			job->drops || !change->held || (job->held_too && !is_spared(job, change));
		if (change->config) {
			change->config->takes_all |= change->chosen && change->held;
			change->chosen |=
				!job->to && change->config->merge.carried && !change->is_unsure;
		}
		job->chosen += change->chosen;
	}
	return 0;
}

void export_add_paths(const struct export_job *job, json_t *paths)
{
	vec_each(change, &job->comparison->changes)
		if (change->chosen && !change->implied)
			json_push(paths, json_text(path_join(job->stage->arena,
							     job->stage->workspace, change->path)));
}

json_t *export_describe(const struct export_job *job, json_t *paths)
{
	if (job->drops)
		return json_pack("{s[]sosnsbsI}", "paths", "dropped", paths, "to", "held", false,
				 "operator", (json_int_t)getuid());
	return json_pack("{sososbsI}", "paths", paths, "to", json_text(job->to), "held",
			 job->held_too, "operator", (json_int_t)getuid());
}

static bool has_waiting_below(const struct staged_change *folder)
{
	for (const struct staged_change *change = folder + 1;
	     change->path && path_within(folder->path, change->path); change++)
		if (!change->done)
			return true;
	return false;
}

/* The entries below a new folder, if all of them are due. */
static bool count_whole(const struct staged_change *folder, size_t *count)
{
	*count = 0;
	if (!S_ISDIR(folder->mode) || folder->before || folder->found.mode)
		return false;
	for (const struct staged_change *change = folder + 1;
	     change->path && path_within(folder->path, change->path); change++, ++*count)
		if (!change->chosen || change->problem || change->conflict || change->config)
			return false;
	return true;
}

static const char *describe_conflict(const struct export_job *job,
				     const struct staged_change *change)
{
	if (change->shortage)
		return strerror(change->shortage);
	return job->to                               ? TAKEN
	       : change->conflict > CONFLICT_IN_FILE ? change_conflict(change)
						     : CHANGED_ON_HOST;
}

/* Returns the problem, or NULL. */
static const char *apply(struct applier *applier, struct staged_change *change)
{
	const char *parent = path_parent(applier->stage->arena, change->path);
	size_t count;
	change->done = change->stance == STANDS_AS_AFTER;
	if (change->done)
		return NULL;
	if ((change->mode ? enter_or_make(applier, parent) : enter_folder(applier, parent)) < 0) {
		change->done = errno == ENOENT && !change->mode;
		if (errno != ENOENT)
			return strerror(errno);
		change->conflict =
			change->done || applier->job->to ? CONFLICT_NONE : CONFLICT_IN_FILE;
		return change->done
			       ? NULL
			       : "a folder on the way to it is gone, or is now a link or a file; "
				 "`--to DIR` copies it elsewhere";
	}
	if (count_whole(change, &count) && move_whole(applier, change, count)) {
		for (size_t i = 0; i <= count; i++)
			change[i].done = true;
		return NULL;
	}
	change->done = put_in_place(applier, change) == 0;
	if (change->done)
		return NULL;
	if ((errno == EEXIST || (errno == ENOTEMPTY && change->mode)) && !applier->job->to)
		change->conflict = CONFLICT_IN_FILE;
	if (errno != ENOTEMPTY)
		return errno == EEXIST ? describe_conflict(applier->job, change) : strerror(errno);
	/* A deleted folder stays for the sake of hidden files, and of the host's new ones. */
	change->done = !change->mode && !has_waiting_below(change);
	change->stance = change->done ? STANDS_AS_AFTER : change->stance;
	return change->mode ? "it is a folder on the host, and not all that it holds can go; empty "
			      "it, or use `--to DIR`"
			    : NULL;
}

/* Removals come last, so that a renamed file is never missing under both its names. */
static void choose_steps(const struct export_job *job)
{
	const char *replaced = NULL;
	int64_t now = wall_clock_ms() * 1000000;
	vec_each(change, &job->comparison->changes) {
		if (change->mode && change->before && S_ISDIR(change->before->mode) &&
		    !S_ISDIR(change->mode))
			replaced = change->path;
		change->step = replaced && path_within(replaced, change->path) ? STEP_REPLACE_FOLDER
			       : !change->mode                                 ? STEP_REMOVE
			       : is_git_state(job->stage, change->path, change->mode)
				       ? STEP_REPOSITORY
				       : STEP_WRITE;
		if (job->kind == EXPORT_COPY || change->config)
			change->after.modified = now;
		bool clashes = job->to ? change->stance == STANDS_APART && change->found.mode
				       : change->conflict != CONFLICT_NONE;
		if (change->chosen && clashes)
			change->problem = describe_conflict(job, change);
	}
}

void export_leave_out_stuck(struct export_job *job)
{
	choose_steps(job);
	for (enum export_step step = STEP_WRITE; step <= STEP_REMOVE; step++)
		find_half_renames(job->stage, job->stage->host, job->comparison, step);
	job->chosen = 0;
	vec_each(change, &job->comparison->changes) {
		change->chosen &= !change->conflict && !change->waits_for;
		job->chosen += change->chosen;
	}
}

static bool has_room(const struct applier *applier, uint64_t bytes)
{
	struct statvfs disk;
	return fstatvfs(applier->to.fd, &disk) < 0 || !disk.f_blocks ||
	       (uint64_t)(geteuid() ? disk.f_bavail : disk.f_bfree) * disk.f_frsize >= bytes;
}

/* A state that names a missing object is a broken repository, and half of one is a wrong one. */
static void hold_unready_repositories(const struct applier *applier)
{
	const struct stage *stage = applier->stage;
	for (struct staged_change *first = applier->job->comparison->changes.at, *end;
	     first && first->path; first = end) {
		const char *problem = NULL;
		uint64_t bytes = 0;
		end = end_of_repository(stage, first);
		if (!git_part(stage, first->path))
			continue;
		for (const struct staged_change *change = first; change < end; change++) {
			if (change->chosen && change->problem &&
			    (strstr(change->path, "objects/")
				     ? change->mode && !change->conflict
				     : is_git_state(stage, change->path, change->mode)))
				problem = arena_printf(stage->arena,
						       "its repository's %s was not exported",
						       git_part(stage, change->path));
			bytes += change->chosen && !change->done && change->step == STEP_REPOSITORY
					 ? (uint64_t)change->after.size + ROOM_FOR_A_FILE
					 : 0;
		}
		problem = problem || has_room(applier, bytes) ? problem : strerror(ENOSPC);
		for (struct staged_change *change = first; change < end && problem; change++)
			if (change->chosen && !change->done && !change->problem &&
			    is_git_state(stage, change->path, change->mode))
				change->problem = problem;
	}
}

/* If what it waits for is held back, so is this one, and the export has not failed. */
static void leave_waiting(struct export_job *job, struct staged_change *change)
{
	const struct staged_change *awaited = change->waits_for;
	const char *why = arena_printf(
		job->stage->arena,
		"its content was moved to %s, so that must be exported or dropped first",
		awaited->path);
	change->chosen = awaited->chosen || !awaited->held;
	change->problem = why;
	if (!change->chosen)
		change->held = why;
}

static void apply_step(struct applier *applier, enum export_step step)
{
	struct export_job *job = applier->job;
	size_t count = job->comparison->changes.len;
	if (job->kind <= EXPORT_SYNC)
		find_half_renames(job->stage, applier->to.fd, job->comparison, step);
	if (step == STEP_REPOSITORY)
		hold_unready_repositories(applier);
	for (size_t i = 0; i < count; i++) {
		struct staged_change *change =
			&job->comparison->changes.at[step <= STEP_REPOSITORY ? i : count - 1 - i];
		if (!change->chosen || change->step != step || change->done || change->problem)
			continue;
		if (step != STEP_REPOSITORY)
			stage_pause(job->stage);
		if (change->waits_for)
			leave_waiting(job, change);
		else
			change->problem = apply(applier, change);
	}
	leave_folder(applier);
}

/* A config whose harmless keys have been merged goes on waiting for the others. */
static void count_outcome(struct export_job *job)
{
	vec_each(change, &job->comparison->changes) {
		struct config_change *config = job->to ? NULL : change->config;
		if (config && change->done) {
			config->is_merged = true;
			change->done = change->chosen = !config->merge.held_key;
		}
		job->failed += change->chosen && change->problem;
	}
	comparison_count(job->comparison);
}

static int apply_all(struct applier *applier, struct error *err)
{
	struct export_job *job = applier->job;
	AUTO(journal_close) struct journal journal = NO_JOURNAL;
	/* The host may have gone on while the list was read. */
	if (job->to)
		take_stances(job->stage, applier->to.fd, false, job->comparison);
	else
		mark_conflicts(job->stage, job->comparison);
	choose_steps(job);
	if (!job->to && journal_begin(&journal, job, err) < 0)
		return fail_within(err, "nothing was exported");
	for (enum export_step step = STEP_WRITE; step <= STEP_REMOVE; step++)
		apply_step(applier, step);
	if (!job->to)
		journal_end(&journal, job);
	count_outcome(job);
	return 0;
}

void export_tidy(const struct stage *stage)
{
	auto_close int trace = open_regular(stage->dir, TRACE_FILE, 0);
	if (trace >= 0)
		tidy_up(stage, trace);
	unlinkat(stage->dir, TRACE_FILE, 0);
}

int export_apply(struct export_job *job, struct error *err)
{
	const struct stage *stage = job->stage;
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	auto_close int top = job->to ? open_destination(stage->arena, slash, job->to + 1)
				     : fcntl(stage->host, F_DUPFD_CLOEXEC, 0);
	const char *path = job->to ? job->to : stage->workspace;
	auto_close int listing = top < 0 ? -1 : entry_read(top);
	if (listing < 0)
		return fail_errno(err, "cannot export to %s", path);
	AUTO(folder_lock_release) struct folder_lock lock = { 0 };
	if (job->kind == EXPORT_SYNC)
		folder_lock_try(&lock, path,
				stage->is_in_use ? LIVE_LOCK_TIMEOUT_MS : SYNC_LOCK_TIMEOUT_MS);
	else if (folder_lock_take(&lock, path, err) < 0)
		return fail_within(err, "nothing was exported");
	export_tidy(stage);
	auto_close int trace = openat(stage->dir, TRACE_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (trace < 0)
		return fail_errno(err, "cannot write in the run's folder");
	struct applier applier = {
		job, stage, { top, path }, draft_name(stage), trace, .folder = -1
	};
	int status = apply_all(&applier, err);
	unlinkat(stage->dir, TRACE_FILE, 0);
	/* The staged files go next, and a power cut must not take both. */
	if (status == 0 && !job->to && job->kind == EXPORT_COPY && syncfs(listing) < 0)
		return fail_errno(err, "the changes stay staged, since %s could not be synced",
				  path);
	return status;
}
