/* Keeps an export from applying only the destructive half of a rename. */
#pragma once

#include "workspace/view/compare.h"

/*
 * Sets waits_for on each change of this step that would delete or overwrite a file below `to`, if
 * most of that file's content is in a staged file that is not chosen, conflicts or has failed.
 */
void find_half_renames(const struct stage *stage, int to, struct comparison *comparison,
		       enum export_step step);
