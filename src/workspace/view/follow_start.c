/* Fills a view before its sandbox starts. An overlay gets only what must not come from the host. */
#include <fcntl.h>
#include <poll.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/git/folder.h"
#include "workspace/view/follow.h"
#include "workspace/view/layer.h"

enum {
	STEPS_BETWEEN_CHECKS = 64,
	LARGE_FILE = 4 << 20,
	MOST_NOTICES = 5,
	MOST_UNREADABLE = 10000
};

/* Its mount point must not travel to where it would be exported. */
static void keep_guard(struct follower *follower, struct guard guard)
{
	struct arena *arena = follower->stage->lasting;
	guard.path = arena_strdup(arena, guard.path);
	vec_push(arena, &follower->share->guards, guard);
	for (const char *above = guard.path; *(above = path_parent(arena, above));)
		vec_push(arena, &follower->share->guards,
			 (struct guard){ .path = above, .kind = GUARD_PIN });
}

/* An empty mount point takes the file's place, or git would commit its deletion. */
static int mask(struct follower *follower, const struct original *host, struct guard guard,
		struct error *err)
{
	struct original version = *host;
	const char *name;
	version.flags = LEFT_OUT | SETTLED;
	vec_push(follower->stage->arena, &follower->updates, version);
	int folder = writer_enter(&follower->writer, host->path, &name);
	if (folder < 0 ||
	    (S_ISDIR(host->mode) ? mkdirat(folder, name, 0700)
				 : mknodat(folder, name, S_IFREG | 0600, 0)) < 0 ||
	    entry_give(folder, name, follower->writer.owner) < 0 ||
	    (follower->stage->is_layer && layer_make_opaque(follower->stage->tree, host->path) < 0))
		return fail_errno(err, "cannot make room for %s", host->path);
	keep_guard(follower, guard);
	return 0;
}

static int mask_unreadable(struct follower *follower, const struct original *host,
			   struct error *err)
{
	if (++follower->unreadable > MOST_UNREADABLE)
		return fail(err,
			    "more than %d files, such as %s, cannot be read; name their folder in "
			    "workspace.hide",
			    MOST_UNREADABLE, host->path);
	if (follower->unreadable <= MOST_NOTICES)
		list_printf(follower->stage->lasting, &follower->notices,
			    "%s is hidden inside, because the sandbox's user cannot read it",
			    host->path);
	return mask(follower, host, (struct guard){ .path = host->path, .kind = GUARD_MASK }, err);
}

static int leave_out_hidden(struct follower *follower, const struct original *host,
			    const string_list *tracked, struct error *err)
{
	const struct plan *plan = follower->crossing.plan;
	const struct granted_root *root = follower->crossing.root;
	const struct share *source = &plan->shares.at[root - plan->sweep.rules.roots.at];
	const struct guard *guard = bsearch(&host->path, source->guards.at, source->guards.len,
					    sizeof *guard, compare_paths);
	if (guard->kind == GUARD_COMMITTED ||
	    paths_have(tracked, path_join(follower->stage->arena, root->path, host->path)))
		return mask(follower, host, *guard, err);
	return step_leave_out(follower, host, host->mode != 0, err);
}

/* Returns 1 if all below the path stays out with it. */
static int take_step(struct follower *follower, const struct step *step, const string_list *tracked,
		     struct error *err)
{
	const struct original *host = step->host, *old = step->old;
	if (old &&
	    (!host || host->flags & LEFT_OUT || !S_ISDIR(host->mode) || !S_ISDIR(old->mode)) &&
	    step_remove(follower, step) < 0)
		return fail_errno(err, "cannot remove %s from the kept copy", step->path);
	if (!host)
		return 1;
	if (host->flags & LEFT_OUT)
		return leave_out_hidden(follower, host, tracked, err) < 0 ? -1 : 1;
	enum brought brought = step_bring(follower, step, err);
	if (brought == BROUGHT_IN || brought == BROUGHT_FAILED)
		return brought;
	if (old && S_ISDIR(old->mode) && step_remove(follower, step) < 0)
		return fail_errno(err, "cannot remove %s from the kept copy", step->path);
	/* What the host is changing just now is looked at again, if its edits are followed. */
	if (brought == BROUGHT_NOTHING && !follower->stage->is_layer)
		vec_push(follower->stage->arena, &follower->updates,
			 (struct original){ step->path });
	else if ((brought == BROUGHT_UNREADABLE ? mask_unreadable(follower, host, err)
						: step_leave_out(follower, host, false, err)) < 0)
		return -1;
	return 1;
}

static void forget_below(struct follower *follower, const char *path)
{
	original_list known = originals_within(&follower->stage->baseline, path);
	vec_each(original, &known)
		if (!text_equal(original->path, path))
			vec_push(follower->stage->arena, &follower->updates,
				 (struct original){ original->path });
}

static int take_steps(struct follower *follower, const step_vec *steps, struct error *err)
{
	string_list tracked = { 0 };
	const char *left_out = NULL;
	vec_extend(follower->stage->arena, &tracked, &follower->crossing.plan->tracked_masks);
	vec_sort(&tracked, compare_folded);
	vec_each(step, steps) {
		if (left_out && path_within(left_out, step->path))
			continue;
		if (((step - steps->at) % STEPS_BETWEEN_CHECKS == 0 ||
		     (step->host && step->host->size > LARGE_FILE)) &&
		    follower->is_cancelled(follower->user))
			return fail(err, "it was interrupted");
		int status = take_step(follower, step, &tracked, err);
		if (status < 0)
			return -1;
		if (status || !S_ISDIR(step->host->mode)) {
			left_out = step->path;
			forget_below(follower, step->path);
		}
	}
	return 0;
}

/* Were the host to edit one of these in place, the overlay would show that before it was judged. */
static bool needs_own_copy(const struct follower *follower, const struct original *entry)
{
	const char *name = path_name(entry->path);
	if (entry->flags & SUSPECT)
		return !strstr(entry->path, "node_modules/") &&
		       !strstr(entry->path, "/site-packages/");
	if (text_equal(name, "index"))
		return follower->crossing.plan->index_updates.len &&
		       is_git_index(follower->stage, entry->path);
	return !S_ISDIR(entry->mode) &&
	       is_git_config(follower->stage, follower->stage->host, entry->path);
}

static void find_layer_steps(struct follower *follower, original_list *listing, step_vec *steps)
{
	struct stage *stage = follower->stage;
	vec_each(entry, listing) {
		if (entry->flags & LEFT_OUT || needs_own_copy(follower, entry))
			vec_push(stage->arena, steps,
				 (struct step){ entry->path,
						memcpy(arena_alloc(stage->arena, sizeof *entry),
						       entry, sizeof *entry) });
		entry->flags = IN_LOWER | BY_MTIME;
	}
	stage->baseline = *listing;
}

/* A write in the clock tick that made a file would leave its stamp as it is. */
static int outwait_clock(const struct follower *follower, struct error *err)
{
	int64_t end = steady_clock_ms() + COARSEST_CLOCK_MS;
	for (struct stat st; steady_clock_ms() < end; poll(NULL, 0, 1)) {
		if (futimens(follower->stage->dir, NULL) < 0 ||
		    fstat(follower->stage->dir, &st) < 0)
			return fail_errno(err, "cannot read the file system's clock");
		if (stamp_of(&st).changed > follower->newest_change)
			return 0;
	}
	return fail(err, "the clock was set back meanwhile; try again");
}

static void sort_guards(struct share *share)
{
	size_t kept = 0;
	vec_sort(&share->guards, compare_paths);
	vec_each(guard, &share->guards)
		if (!kept || !text_equal(share->guards.at[kept - 1].path, guard->path))
			share->guards.at[kept++] = *guard;
	share->guards.len = kept;
}

/* The masks have a .git too, whose owner would show if the layer had none. */
static int cover_git_folder(struct follower *follower, const original_list *listing,
			    struct error *err)
{
	const struct original *git = originals_find(listing, ".git");
	const char *name;
	return git && S_ISDIR(git->mode) && !(git->flags & LEFT_OUT) &&
			       writer_enter(&follower->writer, ".git/HEAD", &name) < 0
		       ? fail_errno(err, "cannot copy .git")
		       : 0;
}

int follow_start(struct follower *follower, original_list *listing, struct error *err)
{
	struct stage *stage = follower->stage;
	step_vec steps = { 0 };
	follower->writer.keeps_times = true;
	int status = stage->is_layer ? cover_git_folder(follower, listing, err) : 0;
	if (stage->is_layer)
		find_layer_steps(follower, listing, &steps);
	else
		find_steps(follower, listing, &stage->baseline, &steps);
	if (status == 0)
		status = take_steps(follower, &steps, err);
	if (status == 0)
		status = plan_update_indexes(follower->crossing.plan, follower->crossing.root,
					     stage->tree, err);
	writer_end(&follower->writer);
	crossing_close(&follower->crossing);
	if (status < 0)
		return -1;
	vec_each(version, &follower->updates)
		if (version->flags & LEFT_OUT)
			vec_push(stage->lasting, &stage->hidden,
				 arena_strdup(stage->lasting, version->path));
	vec_sort(&stage->hidden, compare_folded);
	originals_update(stage->lasting, &stage->baseline, &follower->updates);
	sort_guards(follower->share);
	return follower->newest_change ? outwait_clock(follower, err) : 0;
}
