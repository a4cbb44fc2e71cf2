/* Gives some of a view's changes a small tree of their own, at the same paths. */
#pragma once

#include "workspace/view/compare.h"

/*
 * Makes the folder `name` beside the stage's tree, and returns it. A snapshot has copies of the
 * chosen changes, and marks as busy each that the view has changed again. Otherwise it has links
 * to all that are not done.
 */
int extract_changes(const struct stage *stage, struct comparison *comparison, const char *name,
		    bool is_snapshot, struct error *err);
