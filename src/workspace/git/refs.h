/* Which commit a ref names, read from its files. */
#pragma once

#include "base/arena.h"

/* Gives the text of a file of the git folder, or NULL. */
typedef const char *git_file_reader(void *user, const char *path);

/* The commit that a ref's own file names, in hex; NULL for any other text. */
const char *git_commit_in(struct arena *arena, const char *text);
/* Follows symbolic refs, and looks in packed-refs. NULL if it names no commit. */
const char *git_resolve(struct arena *arena, const char *ref, git_file_reader *read, void *user);
/* The git folder that a linked worktree shares, if that points back to it; and its own, in *own. */
const char *git_common_folder(struct arena *arena, const char *tree, const char **own);
