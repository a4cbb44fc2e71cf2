/* A staged change as a unified patch in git's form, for `git apply` or `patch -p1`. */
#pragma once

#include "workspace/view/compare.h"

/*
 * The old side is the workspace's file. What an export holds back, and what no patch can carry, is
 * given in lines that start with "# ", which those programs pass over.
 */
int patch_add_change(struct buf *out, const struct stage *stage, const struct staged_change *change,
		     struct error *err);
