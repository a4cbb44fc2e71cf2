/* A throw-away writable root over an image's trees, on Linux or within gVisor. */
#pragma once

#include "base/error.h"
#include "base/trees.h"

/*
 * Mounts it below the empty folder work, and returns it. owners is the image's list, or -1. *upper
 * then has the workload's changes alone. options are as for mount_trees.
 */
int own_root_mount(const tree_list *lower, int work, int owners, const char *options, int *upper,
		   struct error *err);
