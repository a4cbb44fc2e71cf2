/* What a run has changed, or would change if it were exported. */
#pragma once

#include "workspace/scan/changes.h"
#include "workspace/view/compare.h"

struct run_diff {
	const char *workspace;
	bool has_stage;
	struct stage stage; /* open but not locked, so that a pager holds nothing up */
	struct comparison staged;
	bool is_direct;
	bool is_listed;            /* a direct run's changes are known */
	bool has_changes;          /* in that list, or held */
	VEC(struct change) direct; /* without those that are still held */
	VEC(struct change) held;   /* the files that the sweep moved aside */
};
#define NO_RUN_DIFF ((struct run_diff){ .stage = NO_STAGE })

int run_diff_take(struct arena *arena, const struct store *store, const struct run *run,
		  struct run_diff *diff, struct error *err);
void run_diff_close(struct run_diff *diff);
