/* A change as a unified patch in git's form, for `git apply` or `patch -p1`. */
#pragma once

#include "workspace/view/compare.h"

struct patch_size {
	size_t added, removed; /* lines */
	bool is_binary;
	bool has_private_key; /* in the file, though the patch may show only its middle */
};

/*
 * The old side is the workspace's file, or for a change that is done the journal's. What an export
 * holds back, and what no patch can carry, is given in lines that start with "# ", which those
 * programs pass over.
 */
int patch_add_change(struct buf *out, const struct stage *stage, const struct staged_change *change,
		     struct patch_size *size, struct error *err);
