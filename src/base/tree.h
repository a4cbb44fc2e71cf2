/* Copying, moving and removing a file or a whole folder, without following any link. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "base/error.h"

/* Into an empty file. Shares blocks where it can, and keeps holes. -1 with errno set. */
int copy_content(int from, int to, off_t size);
/* The user's extended attributes, as far as the target takes them. Returns how many there are. */
int copy_attributes(int from, int to);
/* An overlay keeps its own among the user's, under this prefix. */
#define OVERLAY_ATTRIBUTES "user.overlay."
/* Never overwrites. Sockets, FIFOs and devices hold no data and are left out. */
int tree_copy(int from_dir, const char *from, int to_dir, const char *to, struct error *err);
/* Never overwrites. Between file systems it copies first, and removes only after that worked. */
int tree_move(int from_dir, const char *from, int to_dir, const char *to, struct error *err);
int tree_remove(int dir, const char *name, struct error *err);
/* The names in a folder, except those that start with a dot. -1 with errno set. */
int list_folder(struct arena *arena, int dir, const char *path, string_list *names);
/* False too for one that cannot be listed. */
bool is_empty_folder(int root, const char *path);
