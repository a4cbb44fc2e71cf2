/*
 * A file is written under a draft's name and renamed into place, so no link of either kind is
 * written through, and the host has the old file or the new. A change that the host already has
 * counts as done, which is what lets an export that was cut off be run again.
 */
#include "workspace/apply/apply.h"

#include <stdio.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "workspace/apply/clashes.h"
#include "workspace/apply/folder_lock.h"
#include "workspace/apply/objects.h"
#include "workspace/apply/renames.h"
#include "workspace/scan/held.h"

#define TRACE_FILE "exporting"
#define CHANGED_ON_HOST \
	"it was changed on the host meanwhile; `--to DIR` copies the staged version for merging, " \
	"and `--drop` forgets it"
#define TAKEN "a different file of that name is there already; move it away, or use another folder"

struct applier {
	struct export_job *job;
	const struct stage *stage;
	struct export_site to;
	const char *draft;
	int trace;
	/* The folder being worked in. */
	const char *folder_path;
	int folder;
	mode_t folder_mode;
	bool is_forced;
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
		job->chosen += change->chosen;
	}
	return 0;
}

json_t *export_describe(const struct export_job *job)
{
	json_t *paths = json_array();
	vec_each(change, &job->comparison->changes)
		if (change->chosen && !change->implied)
			json_push(paths, json_text(path_join(job->stage->arena,
							     job->stage->workspace, change->path)));
	if (job->drops)
		return json_pack("{s[]sosnsbsI}", "paths", "dropped", paths, "to", "held", false,
				 "operator", (json_int_t)getuid());
	return json_pack("{sososbsI}", "paths", paths, "to", json_text(job->to), "held",
			 job->held_too, "operator", (json_int_t)getuid());
}

/* Undoes what an export that was cut off left in the folder that it was working in. */
static void tidy_up(const struct applier *applier)
{
	struct arena *arena = applier->stage->arena;
	auto_buf struct buf text = { 0 };
	struct slice line;
	struct stat st;
	read_all(applier->trace, STAGE_MOST_PATH_BYTES, &text);
	struct slice rest = slice_of(&text);
	json_auto_t *trace = slice_take_until(&rest, '\n', &line) ? json_parse(line) : NULL;
	const char *path = json_get_path(arena, trace, "folder");
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	auto_close int folder = path && path[0] == '/' ? entry_open(slash, path + 1, &st) : -1;
	if (folder < 0 || !S_ISDIR(st.st_mode))
		return;
	struct error ignored;
	tree_remove(folder, applier->draft, &ignored);
	mode_t mode = (mode_t)json_get_int(trace, "mode") & 07777;
	if ((st.st_mode & 07777) != mode && (st.st_mode & 07777) == (mode | S_IRWXU))
		chmod(fd_path(folder).text, mode);
}

static int leave_trace(const struct applier *applier, const char *folder, mode_t mode)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf line = { 0 };
	const char *path = path_join(&arena, applier->to.path, folder);
	json_auto_t *trace = json_pack("{si}", "mode", (int)mode);
	json_put_bytes(trace, "folder", path, strlen(path));
	json_add_line(&line, trace);
	return lseek(applier->trace, 0, SEEK_SET) < 0
		       ? -1
		       : write_all(applier->trace, line.data, line.len);
}

static void leave_folder(struct applier *applier)
{
	if (applier->is_forced)
		chmod(fd_path(applier->folder).text, applier->folder_mode);
	applier->is_forced = false;
	close_fd(&applier->folder);
}

/* A folder that its owner has made read-only is opened while the work in it lasts. */
static int enter_folder(struct applier *applier, const char *path)
{
	struct stat st;
	if (applier->folder >= 0 && text_equal(applier->folder_path, path))
		return 0;
	leave_folder(applier);
	auto_close int folder = entry_open(applier->to.fd, path, &st);
	if (folder >= 0 && !S_ISDIR(st.st_mode)) {
		errno = ENOENT;
		return -1;
	}
	if (folder < 0 || leave_trace(applier, path, st.st_mode & 07777) < 0)
		return -1;
	applier->folder_mode = st.st_mode & 07777;
	applier->is_forced = geteuid() != 0 && (st.st_mode & S_IRWXU) != S_IRWXU &&
			     chmod(fd_path(folder).text, applier->folder_mode | S_IRWXU) == 0;
	applier->folder_path = path;
	applier->folder = take_fd(&folder);
	return 0;
}

/* old is the file that is replaced, or NULL. Its group stays, since that decides who may read. */
static int give_to_owner(const struct applier *applier, int handle, const struct stat *old)
{
	const struct stage *stage = applier->stage;
	if (geteuid() == 0)
		return fchownat(handle, "", stage->owner, old ? old->st_gid : stage->group,
				AT_EMPTY_PATH);
	return !old || fchownat(handle, "", (uid_t)-1, old->st_gid, AT_EMPTY_PATH) == 0 ||
			       errno == EPERM || errno == EINVAL
		       ? 0
		       : -1;
}

/* A folder on the host keeps the setgid bit that it has or inherits. */
static int set_folder_mode(int handle, mode_t mode)
{
	struct stat st;
	return fstat(handle, &st) < 0
		       ? -1
		       : chmod(fd_path(handle).text, (mode & 01777) | (st.st_mode & S_ISGID));
}

static int draft_folder(const struct applier *applier, mode_t mode)
{
	if (mkdirat(applier->folder, applier->draft, 0700) < 0)
		return -1;
	auto_close int made = open_beneath(applier->folder, applier->draft, O_PATH | O_DIRECTORY);
	return made < 0 || give_to_owner(applier, made, NULL) < 0 ? -1
								  : set_folder_mode(made, mode);
}

static int draft_link(const struct applier *applier, int staged)
{
	auto_buf struct buf target = { 0 };
	struct stat st;
	if (entry_link_target(staged, &target) < 0 ||
	    symlinkat(buf_text(&target), applier->folder, applier->draft) < 0)
		return -1;
	auto_close int made = entry_open(applier->folder, applier->draft, &st);
	errno = made < 0 ? errno : EEXIST;
	return made < 0 || !S_ISLNK(st.st_mode) ? -1 : give_to_owner(applier, made, NULL);
}

/* Its time is that of the export, so that a build on the host sees that it has changed. */
static int write_draft(const struct applier *applier, const struct staged_change *change,
		       const struct stat *old)
{
	struct stat st;
	if (S_ISDIR(change->mode))
		return draft_folder(applier, change->mode);
	auto_close int staged = entry_open(applier->stage->tree, change->path, &st);
	if (staged < 0)
		return -1;
	if (carried_mode(&st) != change->mode) {
		errno = ESTALE;
		return -1;
	}
	if (S_ISLNK(st.st_mode))
		return draft_link(applier, staged);
	auto_close int in = entry_read(staged);
	auto_close int out = in < 0 ? -1
				    : openat(applier->folder, applier->draft,
					     O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (out < 0 || copy_content(in, out, st.st_size) < 0 ||
	    give_to_owner(applier, out, old) < 0 || fchmod(out, change->mode & 0777) < 0)
		return -1;
	return close(take_fd(&out));
}

static int rename_to_free_name(int folder, const char *draft, const char *name)
{
	struct stat st;
	int status = renameat2(folder, draft, folder, name, RENAME_NOREPLACE);
	if (status == 0 || errno != EINVAL)
		return status;
	/* This file system has no RENAME_NOREPLACE. */
	if (fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) == 0)
		errno = EEXIST;
	return errno == ENOENT ? renameat(folder, draft, folder, name) : -1;
}

/* old is what was checked, or NULL for nothing. EEXIST says that the host has changed it since. */
static int swap_in(const struct applier *applier, const struct staged_change *change,
		   const struct stat *old)
{
	const char *name = path_name(change->path);
	int folder = applier->folder;
	struct stat st;
	if (old && !S_ISDIR(old->st_mode) &&
	    (fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || st.st_ino != old->st_ino ||
	     st.st_size != old->st_size || st.st_mtim.tv_sec != old->st_mtim.tv_sec ||
	     st.st_mtim.tv_nsec != old->st_mtim.tv_nsec)) {
		errno = EEXIST;
		return -1;
	}
	if (old && change->mode && !S_ISDIR(old->st_mode) && !S_ISDIR(change->mode))
		return renameat(folder, applier->draft, folder, name);
	if (old && unlinkat(folder, name, S_ISDIR(old->st_mode) ? AT_REMOVEDIR : 0) < 0)
		return -1;
	return change->mode ? rename_to_free_name(folder, applier->draft, name) : 0;
}

static int put_in_place(const struct applier *applier, const struct staged_change *change,
			const struct stat *old)
{
	if ((!change->mode || write_draft(applier, change, old) == 0) &&
	    swap_in(applier, change, old) == 0)
		return 0;
	int cause = errno;
	struct error ignored;
	tree_remove(applier->folder, applier->draft, &ignored);
	errno = cause;
	return -1;
}

/* Folders that did not change may be missing too: with --to, or after `git gc` on the host. */
static int enter_or_make(struct applier *applier, const char *path)
{
	const struct stage *stage = applier->stage;
	if (enter_folder(applier, path) == 0)
		return 0;
	if (errno != ENOENT || !(applier->job->to || is_in_object_store(stage, path)) || !*path ||
	    enter_or_make(applier, path_parent(stage->arena, path)) < 0)
		return -1;
	struct staged_change folder = { path, .mode = entry_mode(stage->tree, path) };
	if (!S_ISDIR(folder.mode) || put_in_place(applier, &folder, NULL) < 0) {
		errno = errno == EEXIST ? ENOENT : errno;
		return -1;
	}
	return enter_folder(applier, path);
}

static bool has_waiting_below(const struct staged_change *folder)
{
	for (const struct staged_change *change = folder + 1;
	     change->path && path_within(folder->path, change->path); change++)
		if (!change->done)
			return true;
	return false;
}

/* Returns the problem, or NULL. */
static const char *apply(struct applier *applier, struct staged_change *change)
{
	const char *to = applier->job->to, *conflict = to ? TAKEN : CHANGED_ON_HOST;
	const char *parent = path_parent(applier->stage->arena, change->path);
	struct stat st;
	if (change->conflict == CONFLICT_IN_REPOSITORY)
		return change_conflict(change);
	if ((change->mode ? enter_or_make(applier, parent) : enter_folder(applier, parent)) < 0) {
		change->done = errno == ENOENT && !change->mode;
		if (errno != ENOENT)
			return strerror(errno);
		return change->done
			       ? NULL
			       : "a folder on the way to it is gone, or is now a link or a file; "
				 "`--to DIR` copies it elsewhere";
	}
	auto_close int handle = entry_open(applier->folder, path_name(change->path), &st);
	if (handle < 0 && errno != ENOENT)
		return strerror(errno);
	enum stance stance = stance_of(applier->stage, change, handle, &st);
	if (stance == STANDS_APART && !(to && handle < 0))
		return conflict;
	if (stance == STANDS_AS_AFTER)
		change->done = true;
	else if (handle >= 0 && S_ISDIR(st.st_mode) && S_ISDIR(change->mode))
		change->done = set_folder_mode(handle, change->mode) == 0;
	else
		change->done = put_in_place(applier, change, handle < 0 ? NULL : &st) == 0;
	if (change->done)
		return NULL;
	if (errno != ENOTEMPTY)
		return errno == EEXIST ? conflict : strerror(errno);
	/* A deleted folder stays for the sake of hidden files, and of the host's new ones. */
	change->done = !change->mode && !has_waiting_below(change);
	return change->mode ? "it is a folder on the host, and not all that it holds can go; empty "
			      "it, or use `--to DIR`"
			    : NULL;
}

/* Removals come last, so that a renamed file is never missing under both its names. */
static void choose_steps(struct comparison *comparison)
{
	const char *replaced = NULL;
	vec_each(change, &comparison->changes) {
		if (change->mode && change->before && S_ISDIR(change->before->mode) &&
		    !S_ISDIR(change->mode))
			replaced = change->path;
		change->step = replaced && path_within(replaced, change->path) ? STEP_REPLACE_FOLDER
			       : change->mode                                  ? STEP_WRITE
									       : STEP_REMOVE;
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
	find_half_renames(job->stage, applier->to.fd, job->comparison, step);
	for (size_t i = 0; i < count; i++) {
		struct staged_change *change =
			&job->comparison->changes.at[step == STEP_WRITE ? i : count - 1 - i];
		if (!change->chosen || change->step != step)
			continue;
		if (change->waits_for)
			leave_waiting(job, change);
		else
			change->problem = apply(applier, change);
		job->failed += change->chosen && change->problem;
	}
	leave_folder(applier);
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
	if (folder_lock_take(&lock, path, err) < 0)
		return fail_within(err, "nothing was exported");
	auto_close int trace = openat(stage->dir, TRACE_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (trace < 0)
		return fail_errno(err, "cannot write in the run's folder");
	struct applier applier = {
		job,           stage,
		{ top, path }, arena_printf(stage->arena, ".cordon-%s.part", stage->run->id),
		trace,         .folder = -1
	};
	tidy_up(&applier);
	/* The host may have gone on while the list was read. */
	if (!job->to)
		mark_conflicts(stage, job->comparison);
	choose_steps(job->comparison);
	apply_step(&applier, STEP_WRITE);
	apply_step(&applier, STEP_REPLACE_FOLDER);
	apply_step(&applier, STEP_REMOVE);
	unlinkat(stage->dir, TRACE_FILE, 0);
	comparison_count(job->comparison);
	/* The staged files go next, and a power cut must not take both. */
	if (!job->to && syncfs(listing) < 0)
		return fail_errno(err, "the changes stay staged, since %s could not be synced",
				  path);
	return 0;
}
