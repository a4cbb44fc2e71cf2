/* Mounts, by descriptor. Failures are -1 with errno set. */
#pragma once

#include <stdint.h>

#include "base/trees.h"

#include "base/cleanup.h"

/* A new, detached file system. options has keys and values in turn (NULL for a flag), then NULL. */
int new_mount(const char *type, const char *const *options, unsigned attributes);
/* A private, detached copy of the mounts at path, with the given MOUNT_ATTR_ flags added. */
int clone_mounts(int dir, const char *path, uint64_t attributes);
int attach_mounts(int tree, int target);
/*
 * Mounts an overlay on the folder target. upper and work are -1 for none. It changes the working
 * folder, and needs /proc. options are further ones, each after a comma.
 */
int mount_trees(const tree_list *lower, int upper, int work, int target, unsigned long flags,
		const char *options);
/* What an overlay needs without privilege. With xino, JavaScript could not hold inode numbers. */
#define UNPRIVILEGED_OVERLAY ",userxattr,xino=off,index=off"
/* Enters new user and mount namespaces, with every capability there, as this user. */
int enter_own_mounts(unsigned as_id);
/* Then shows trees as one on the top one's path. They are below folder. */
int show_trees_as_one(const char *folder, const string_list *paths);
