/* What becomes of a stored copy once its changes are known or exported. The stage is locked. */
#pragma once

#include "workspace/view/compare.h"

/* For a run that goes on: makes the changes that are done part of the baseline. */
int stage_absorb(struct stage *stage, const struct comparison *comparison, struct error *err);
/* For a run that has ended: keeps only the changes that are not done, and no copy without any. */
int stage_settle(struct stage *stage, struct comparison *comparison, struct error *err);
/* Drops all changes. */
int stage_discard(struct stage *stage, struct error *err);
/* The line that tells the operator of the changes that are not done, or NULL. */
const char *describe_waiting(struct arena *arena, const char *run_id,
			     const struct comparison *comparison);
const char *describe_incomplete(struct arena *arena, const char *run_id);
