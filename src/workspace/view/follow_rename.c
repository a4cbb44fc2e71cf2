/*
 * A file that the host has renamed stays the same file inside, or what a process goes on writing to
 * it would be lost. It waits at the view's top while its new name is judged as any other is.
 */
#include <stdio.h>

#include "base/text.h"
#include "workspace/git/folder.h"
#include "workspace/view/follow.h"
#include "workspace/view/layer.h"

static int compare_inodes(const void *left, const void *right)
{
	uint64_t a = (*(struct step *const *)left)->old->on_host.ino,
		 b = (*(struct step *const *)right)->old->on_host.ino;
	return (a > b) - (a < b);
}

static bool has_other_inode(const struct step *step)
{
	return !step->old || !step->host || step->old->on_host.ino != step->host->on_host.ino;
}

static bool has_left(const struct stage *stage, const struct step *step)
{
	return step->old && S_ISREG(step->old->mode) && !(step->old->flags & LEFT_OUT) &&
	       !step->old->settings && has_other_inode(step) && !git_part(stage, step->path) &&
	       (!stage->is_layer || layer_look(stage->tree, step->path) == SHOWS_OWN);
}

/* An inode's number alone may have been given to a new file. */
static bool is_same_file(const struct original *old, const struct original *host)
{
	return old->mode == host->mode && old->size == host->size &&
	       old->modified == host->modified;
}

void host_renames_find(const struct follower *follower, step_vec *steps)
{
	const struct stage *stage = follower->stage;
	VEC(struct step *) sources = { 0 };
	vec_each(step, steps)
		if (stage->is_in_use && has_left(stage, step))
			vec_push(stage->arena, &sources, step);
	vec_sort(&sources, compare_inodes);
	vec_each(step, steps) {
		struct step *key = &(struct step){ .old = step->host };
		struct step **found = sources.len && step->host && has_other_inode(step)
					      ? bsearch(&key, sources.at, sources.len,
							sizeof(struct step *), compare_inodes)
					      : NULL;
		if (found && !(*found)->renamed_to && is_same_file((*found)->old, step->host)) {
			(*found)->renamed_to = step;
			step->is_renamed = true;
		}
	}
}

void host_rename_begin(struct follower *follower, const struct step *step)
{
	const char *name,
		*draft = arena_printf(follower->stage->arena, DRAFT_PREFIX "in-%llu" DRAFT_SUFFIX,
				      (unsigned long long)step->old->on_host.ino);
	int folder = reach_parent(&follower->writer.reach, step->path, &name);
	if (folder >= 0 && renameat(folder, name, follower->writer.reach.top, draft) == 0)
		step->renamed_to->waiting = draft;
}

bool host_rename_finish(const struct follower *follower, const struct step *step, int folder,
			const char *name)
{
	return step->waiting &&
	       renameat(follower->writer.reach.top, step->waiting, folder, name) == 0;
}

void host_renames_end(const struct follower *follower, const step_vec *steps)
{
	writer_begin_step(&follower->writer);
	vec_each(step, steps)
		if (step->waiting)
			unlinkat(follower->writer.reach.top, step->waiting, 0);
	writer_end_step(&follower->writer);
}
