/* Mounts, by descriptor. Failures are -1 with errno set. */
#pragma once

#include <stdint.h>

#include "base/cleanup.h"

/* A new, detached file system. options has keys and values in turn (NULL for a flag), then NULL. */
int new_mount(const char *type, const char *const *options, unsigned attributes);
/* A private, detached copy of the mounts at path, with the given MOUNT_ATTR_ flags added. */
int clone_mounts(int dir, const char *path, uint64_t attributes);
int attach_mounts(int tree, int target);
