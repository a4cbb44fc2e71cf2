/* A walk of a folder tree of any depth that follows no link and holds few descriptors. */
#pragma once

#include <dirent.h>

#include "base/error.h"
#include "base/file.h"

/* A folder whose entries are being visited. */
struct walk_folder {
	const struct walk_folder *parent; /* NULL for the root */
	int fd;
	const char *path; /* below the root; valid only while it is entered */
	struct stat st;
	struct buf listing;
	unsigned flags; /* the visitor's own, as it set them for this folder's entry */
	void *context;  /* the visitor's own, inherited from the parent */
};

struct walk_entry {
	struct walk_folder *folder;
	const char *name, *path;
	unsigned char type; /* DT_DIR, DT_REG and so on, never DT_UNKNOWN */
	unsigned flags;     /* set these for a folder that is to be entered */
};

enum walk_step {
	WALK_FAIL = -1,
	WALK_ON,
	WALK_SKIP
};

struct walker {
	void *user;
	/* Opens folders that their owner has closed to itself, and restores their mode after. */
	bool force;
	/* Others are changing the tree, so a folder that has become a file is passed over. */
	bool restless;
	/* Visits paths in the order of path_compare, which is cheaper than sorting them all. */
	bool sorted;
	unsigned root_flags;
	/* Each returns a walk_step. Only visit is required. */
	int (*visit)(void *user, struct walk_entry *entry, struct error *err);
	int (*enter)(void *user, struct walk_folder *folder, struct error *err);
	/* After all that a folder holds. entry is the folder, seen from its parent. */
	int (*leave)(void *user, struct walk_entry *entry, struct error *err);
	/* For a folder that cannot be listed. Without it, the walk fails. */
	int (*unreadable)(void *user, struct walk_entry *entry, struct error *err);
};

int walk_tree(int root, const struct walker *walker, struct error *err);
/* Outside a walk: adds the names in the open folder fd to a listing. -1 with errno set. */
int walk_folder_list(struct walk_folder *folder, int fd);
/* Whether the folder lists this name, in any case. */
bool walk_folder_has(const struct walk_folder *folder, const char *name);
