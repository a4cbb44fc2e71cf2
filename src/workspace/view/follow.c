/* Follows the host's edits into the view of a sandbox that is running. */
#include "workspace/view/follow.h"

#include <dirent.h>
#include <fcntl.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "workspace/apply/database.h"
#include "workspace/git/folder.h"
#include "workspace/view/compare.h"
#include "workspace/view/layer.h"
#include "workspace/view/listing.h"

enum {
	/* An editor saves a secret under another name first, and renames it at once. */
	YOUNGEST_MS = 100,
	MOST_NOTICES = 5
};

enum pass {
	REMOVE_FILES,
	BRING_FILES,
	BRING_STATE, /* of repositories, once their objects are there */
	REMOVE_STATE,
	BRING_REST /* for which that has made way */
};

static bool is_left_out(const struct original *original)
{
	return original && original->flags & LEFT_OUT;
}

static bool lies_in_hidden(const struct stage *stage, const char *path)
{
	auto_arena struct arena arena = { 0 };
	while (*(path = path_parent(&arena, path)))
		if (is_left_out(stage_find(stage, path)) || is_draft_name(path_name(path)))
			return true;
	return false;
}

int follow_hide(struct follower *follower, const char *path, struct error *err)
{
	const struct stage *stage = follower->stage;
	struct stat st;
	const struct original *known = stage_find(stage, path);
	auto_close int handle = *path && (!known || is_left_out(known))
					? open_beneath(stage->host, path, O_PATH | O_NOFOLLOW)
					: -1;
	if (handle < 0 || fstat(handle, &st) < 0 || S_ISLNK(st.st_mode) ||
	    (!known &&
	     crossing_by_name(&follower->crossing, path, S_ISDIR(st.st_mode)) == CROSSES &&
	     !is_git_config(stage, stage->host, path)))
		return 0;
	writer_begin_step(&follower->writer);
	int status = hide_in_overlay(follower, path, err);
	writer_end_step(&follower->writer);
	return status;
}

/* The overlay remembers a name that it has looked up, such as a lock that the host has since
 * removed. */
static void purge(struct follower *follower, const char *path, bool *has_stale_folders)
{
	const char *name;
	struct stat st;
	const struct stage *stage = follower->stage;
	auto_close int folder = open_parent_beneath(follower->writer.overlay->own, path, &name);
	if (fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
	    layer_look(stage->tree, path) != SHOWS_HOST)
		return;
	if (S_ISDIR(st.st_mode))
		*has_stale_folders = true;
	else
		unlinkat(folder, name, 0);
}

static int list_steps(struct follower *follower, string_list paths, step_vec *steps,
		      bool *has_stale_folders, struct error *err)
{
	struct stage *stage = follower->stage;
	const char *done = NULL, *previous = NULL;
	original_list links = { 0 };
	vec_sort(&paths, compare_paths);
	vec_each(path, &paths) {
		struct lister lister = { stage->arena, stage->host, &stage->baseline, stage->pause,
					 stage->user };
		bool is_below = done && path_within(done, *path),
		     is_repeated = previous && text_equal(*path, previous);
		previous = *path;
		if (is_repeated)
			continue;
		if (lies_in_hidden(stage, *path)) {
			if (!is_below && learn_from_hidden(follower, done = *path, err) < 0)
				return -1;
			continue;
		}
		stage_pause(stage);
		if (follower->writer.overlay && **path && !stage_find(stage, *path) &&
		    (!entry_mode(stage->host, *path) || is_git_transient(stage, *path)))
			purge(follower, *path, has_stale_folders);
		if (is_below)
			continue;
		if (list_host(&lister, *path, err) < 0)
			return -1;
		original_list known = originals_within(&stage->baseline, *path);
		vec_sort(&lister.entries, compare_paths);
		vec_each(entry, &lister.entries) {
			if (S_ISLNK(entry->mode))
				vec_push(stage->arena, &links, *entry);
			if (S_ISDIR(entry->mode) && is_left_out(stage_find(stage, entry->path)) &&
			    learn_from_hidden(follower, entry->path, err) < 0)
				return -1;
		}
		find_steps(follower, &lister.entries, &known, steps);
		*has_stale_folders |= !**path;
		done = *path;
	}
	return learn_from_links(follower, &links, err);
}

/* As after our own export, or `git status`. A new time alone still goes in, for `make`. */
static bool has_same_content(struct follower *follower, const struct step *step)
{
	const struct stage *stage = follower->stage;
	struct stat st;
	if (!step->host || !step->old || is_left_out(step->old) || S_ISDIR(step->host->mode) ||
	    is_due(follower, step->old) || !(step->old->flags & HAS_DIGEST) ||
	    (step->host->modified != step->old->modified && !git_part(stage, step->path)))
		return false;
	auto_close int handle = open_beneath(stage->host, step->path, O_PATH | O_NOFOLLOW);
	if (handle < 0 || fstat(handle, &st) < 0 || is_closed_to_workload(stage, handle, &st) ||
	    !original_matches(step->old, handle, &st))
		return false;
	struct original version = *step->old;
	version.flags &= ~(unsigned)(BY_MTIME | ALTERED);
	version.on_host =
		stamp_is_racy(stamp_of(&st)) ? (struct stamp){ st.st_ino } : stamp_of(&st);
	vec_push(stage->arena, &follower->updates, version);
	return true;
}

static bool is_young(const struct stage *stage, const struct step *step)
{
	struct statx st;
	auto_close int handle = stage->is_in_use && step->host && !step->old &&
						S_ISREG(step->host->mode) &&
						!git_part(stage, step->path)
					? open_beneath(stage->host, step->path, O_PATH | O_NOFOLLOW)
					: -1;
	if (handle < 0 || statx(handle, "", AT_EMPTY_PATH, STATX_BTIME, &st) < 0 ||
	    !(st.stx_mask & STATX_BTIME))
		return false;
	int64_t age =
		age_ms(nanoseconds((struct timespec){ st.stx_btime.tv_sec, st.stx_btime.tv_nsec }));
	return age > -YOUNGEST_MS && age < YOUNGEST_MS;
}

static bool has_changed_database(const struct stage *stage, const struct step *step)
{
	auto_arena struct arena arena = { 0 };
	const char *members[DATABASE_FILES];
	if (!is_database_journal(step->path) && !(step->old && S_ISREG(step->old->mode)))
		return false;
	database_members(&arena, step->path, members);
	return is_database(stage->host, members[0]) &&
	       array_any(member, members,
			 view_has_changed(stage, *member, stage_find(stage, *member)));
}

static void postpone(struct follower *follower, struct step *step)
{
	step->is_skipped = true;
	vec_push(follower->stage->arena, &follower->postponed, step->path);
}

static bool is_state(const struct stage *stage, const struct step *step)
{
	return !S_ISDIR((step->host ? step->host : step->old)->mode) &&
	       is_git_state(stage, step->path, step->host ? step->host->mode : 0);
}

/* An object that the host has pruned stays while a commit inside may need it, and goes back out. */
static void sort_out(struct follower *follower, struct step *step)
{
	const struct stage *stage = follower->stage;
	stage_pause(stage);
	step->is_done = has_same_content(follower, step);
	if (step->is_done)
		return;
	bool is_merged = step->host && step->old && step->old->settings;
	bool is_object = !step->host && git_part(stage, step->path) &&
			 strstr(step->path, "objects/") && !strstr(step->path, "refs/");
	step->is_skipped = (!is_merged && view_has_changed(stage, step->path, step->old)) ||
			   has_changed_database(stage, step);
	step->is_done = is_object && (step->is_skipped || (follower->may_need_objects &&
							   !(step->old->flags & IN_LOWER)));
	if (step->is_done)
		vec_push(stage->arena, &follower->updates, (struct original){ step->path });
	else if (!step->is_skipped && !step->is_renamed && is_young(stage, step))
		postpone(follower, step);
}

static bool is_locked(const struct follower *follower, const char *path)
{
	const struct stage *stage = follower->stage;
	return git_is_locked(stage, stage->host, path) ||
	       (stage->is_in_use && git_is_locked(stage, stage->tree, path));
}

/* A repository's state comes in as a whole, and only while no git is at work on either side. */
static void sort_out_repositories(struct follower *follower, step_vec *steps)
{
	const struct stage *stage = follower->stage;
	for (struct step *first = steps->at, *end; first && first->path; first = end) {
		bool conflicts = false, waits = false;
		for (end = first + 1;
		     end->path && in_same_repository(stage, first->path, end->path);)
			end++;
		for (const struct step *step = first; step < end; step++) {
			bool counts = !step->is_done && is_state(stage, step);
			conflicts |= counts && step->is_skipped;
			waits = waits || (counts && is_locked(follower, step->path));
		}
		for (struct step *step = first; step < end && (conflicts || waits); step++)
			if (!step->is_done && is_state(stage, step) && waits)
				postpone(follower, step);
			else if (is_state(stage, step))
				step->is_skipped = true;
	}
}

static int keep_out(struct follower *follower, const struct step *step, struct error *err)
{
	struct stage *stage = follower->stage;
	if (!paths_have(&stage->hidden, step->path) && step->host->mode) {
		vec_push(stage->lasting, &stage->hidden, arena_strdup(stage->lasting, step->path));
		vec_sort(&stage->hidden, compare_folded);
		follower->has_hidden_more = true;
	}
	/* What git has of it stays, or a commit inside would delete the file. */
	if (step->old && !is_left_out(step->old) && !(step->old->flags & IN_LOWER) &&
	    S_ISREG(step->old->mode))
		return 0;
	return step_leave_out(follower, step->host, false, err);
}

/* A folder that the host has removed stays in the overlay while a process is in it. */
static bool is_stale_folder(const struct follower *follower, const char *path)
{
	_Alignas(struct dirent64) char listing[1024];
	auto_close int folder =
		open_beneath(follower->writer.reach.top, path, O_RDONLY | O_DIRECTORY);
	return folder >= 0 && getdents64(folder, listing, sizeof listing) < 0 && errno == ENOENT;
}

static bool needs_removal(const struct step *step)
{
	return step->old &&
	       (!step->host || step->renamed_to ||
		(!is_left_out(step->old) && S_ISDIR(step->old->mode) != S_ISDIR(step->host->mode)));
}

/* Returns 1 if all below the path stays out with it. */
static int take_step(struct follower *follower, struct step *step, bool removes, struct error *err)
{
	const struct stage *stage = follower->stage;
	if (follower->writer.overlay && step->old && S_ISDIR(step->old->mode) &&
	    is_stale_folder(follower, step->path)) {
		postpone(follower, step);
		return 0;
	}
	/* The steps before this one took time, in which the sandbox may have written here. */
	if (removes && step->old && !S_ISDIR(step->old->mode) &&
	    view_has_changed(stage, step->path, step->old)) {
		step->is_skipped = true;
		return 0;
	}
	if (removes && step->renamed_to)
		host_rename_begin(follower, step);
	enum brought brought = !removes ? step_bring(follower, step, err)
			       : step_remove(follower, step) < 0
				       ? fail_errno(err, "cannot remove %s", step->path)
				       : BROUGHT_IN;
	step->is_done = removes ? !step->host : brought != BROUGHT_NOTHING;
	if (removes && step->renamed_to && step->host && brought == BROUGHT_IN)
		step->old = NULL;
	if (brought == BROUGHT_SECRET || brought == BROUGHT_UNREADABLE)
		return keep_out(follower, step, err) < 0 ? -1 : 1;
	if (brought != BROUGHT_FAILED)
		return 0;
	step->is_skipped = true;
	if (follower->notices.len < MOST_NOTICES)
		list_printf(stage->arena, &follower->notices,
			    "a change on the host did not reach the sandbox: %s", err->text);
	/* An overlay would show it all the same, and it has not been judged. */
	bool is_shown = follower->writer.overlay && step->host && !step->old &&
			crossing_by_name(&follower->crossing, step->path,
					 S_ISDIR(step->host->mode)) != CROSSES;
	return is_shown ? hide_in_overlay(follower, step->path, err) : 0;
}

static int take_pass(struct follower *follower, step_vec *steps, enum pass pass, struct error *err)
{
	const char *left_out = NULL;
	bool removes = pass == REMOVE_FILES || pass == REMOVE_STATE;
	for (size_t i = 0; i < steps->len; i++) {
		struct step *step = &steps->at[removes ? steps->len - 1 - i : i];
		step->is_skipped |= left_out && path_within(left_out, step->path);
		if (step->is_skipped || step->is_done ||
		    (removes ? !needs_removal(step) : !step->host))
			continue;
		bool is_late = is_state(follower->stage, step) ||
			       (removes && git_part(follower->stage, step->path));
		if (pass != BRING_REST && is_late != (pass == BRING_STATE || pass == REMOVE_STATE))
			continue;
		if (!is_late)
			stage_pause(follower->stage);
		writer_begin_step(&follower->writer);
		int status = take_step(follower, step, removes, err);
		writer_end_step(&follower->writer);
		if (status < 0)
			return -1;
		left_out = status ? step->path : left_out;
	}
	return 0;
}

/* A new index can make a hidden file one that git tracks. */
static void reconsider_secrets(struct follower *follower)
{
	const struct stage *stage = follower->stage;
	if (!vec_any(change, &follower->changes, is_git_index(stage, change->path)))
		return;
	vec_each(path, &stage->hidden) {
		const struct original *original = stage_find(stage, *path);
		if (original && (!is_left_out(original) || original->flags & SUSPECT))
			vec_push(stage->arena, &follower->postponed, *path);
	}
}

int follow_paths(struct follower *follower, string_list paths, struct error *err)
{
	struct stage *stage = follower->stage;
	step_vec steps = { 0 };
	bool has_stale_folders = false;
	int status = list_steps(follower, paths, &steps, &has_stale_folders, err);
	if (follower->writer.overlay &&
	    (has_stale_folders ||
	     vec_any(step, &steps,
		     step->old && S_ISDIR(step->old->mode) && step->old->on_host.ino)))
		overlay_forget_names(follower->writer.overlay);
	vec_each(step, &steps)
		if (status == 0 && step->host && !S_ISDIR(step->host->mode) &&
		    is_git_config(stage, stage->host, step->path))
			status = learn_from_config(follower, step->host, err);
	host_renames_find(follower, &steps);
	vec_each(step, &steps) {
		if (status == 0)
			sort_out(follower, step);
		/* An overlay shows what has to wait, and no event may have told of it. */
		if (status == 0 && follower->writer.overlay && step->is_skipped && step->host &&
		    !step->old)
			status = follow_hide(follower, step->path, err);
	}
	sort_out_repositories(follower, &steps);
	for (enum pass pass = REMOVE_FILES; status == 0 && pass <= BRING_REST; pass++)
		status = take_pass(follower, &steps, pass, err);
	host_renames_end(follower, &steps);
	writer_end(&follower->writer);
	crossing_close(&follower->crossing);
	originals_update(stage->lasting, &stage->baseline, &follower->updates);
	reconsider_secrets(follower);
	return status;
}
