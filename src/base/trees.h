/* Folders that lie over one another, as the layers of an overlay do. The top one is first. */
#pragma once

#include "base/arena.h"
#include "base/file.h"

#define OPAQUE_ATTRIBUTE "user.overlay.opaque"

typedef VEC(int) tree_list;

static inline bool is_whiteout(const struct stat *st)
{
	return S_ISCHR(st->st_mode) && st->st_rdev == 0;
}

/* Whether an open folder hides what lower trees have at its place. */
bool is_opaque(int folder, const char *attribute);
/* Like open_beneath on the overlay, but a folder has only the entries of its top tree. */
int trees_open(const tree_list *trees, const char *path, int flags);
void trees_close(tree_list *trees);
