/* Files that were moved out of a workspace into the run's folder, until the operator asks for them.
 */
#pragma once

#include "record/store.h"

#define HELD_FOLDER "held"

struct held_file {
	const char *root, *path; /* the folder that it came from, and its path below that */
	const char *slot;        /* its name in the run's held/ folder */
	size_t earlier;          /* older versions of the same path that are held too */
};
typedef VEC(struct held_file) held_list;

/* Moves dir/name, which is root/path, into the run's folder. */
int held_take(const struct run *run, int dir, const char *name, const char *root, const char *path,
	      struct error *err);
/* Those that are still in the run's folder; of each path, the newest. */
int held_read(struct arena *arena, const struct run *run, held_list *files, struct error *err);
/* Opens a folder below top, making what is missing. -1 with errno set. */
int open_destination(struct arena *arena, int top, const char *folder);
/* Puts one back where it was, or copies it below to_folder. Never overwrites. */
int held_give_back(const struct run *run, const struct held_file *file, const char *to_folder,
		   struct error *err);
