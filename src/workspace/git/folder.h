/* The parts of a git folder, told by their paths below a view's top. */
#pragma once

#include "workspace/view/stage.h"

/* What follows the outermost git folder in path, or NULL. Submodules and worktrees count with it.
 */
const char *git_part(const struct stage *stage, const char *path);
/* Index, HEAD, refs, logs and the like, which only make sense together. A mode of 0 is a deletion.
 */
bool is_git_state(const struct stage *stage, const char *path, mode_t mode);
/* A lock, or an object that is being written. Neither ever crosses. */
bool is_git_transient(const struct stage *stage, const char *path);
bool is_git_index(const struct stage *stage, const char *path);
/* Of any name, below root. */
bool lies_in_git_folder(const struct stage *stage, int root, const char *path);
/* Whether git includes it, or it has settings or a copy of them in a git folder below root. */
bool is_git_config(const struct stage *stage, int root, const char *path);
/* Whether a lock below root bars a change to this part of a repository's state. */
bool git_is_locked(const struct stage *stage, int root, const char *path);
/* The same repository as far as git_part can tell. */
bool in_same_repository(const struct stage *stage, const char *left, const char *right);
