/* An export only adds to a repository's objects: the host's refs may need any that it has. */
#pragma once

#include "workspace/view/compare.h"

/* Whether the path lies in the objects of a repository, git's own or those of LFS or git-annex. */
bool is_in_object_store(const struct stage *stage, const char *path);
/*
 * Takes what would delete or rewrite an object off the sorted list. If a whole repository was
 * deleted, all of it stays listed, and is marked with removes_history.
 */
void keep_host_objects(const struct stage *stage, struct comparison *comparison);
/* Whether it lies in what a repository keeps of its linked worktrees. */
bool is_of_worktree(const struct stage *stage, const char *path);
#define KEPT_WORKTREE \
	"git inside removed a linked worktree, perhaps because it cannot see it; the host keeps " \
	"it, " \
	"and `git worktree prune` there removes it if it is really gone"
