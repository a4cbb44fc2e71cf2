/* Applies a run's staged and held changes, and says what it does as it goes. */
#pragma once

#include "record/batches.h"

struct export_order {
	const char *reference; /* of a run or a batch */
	string_list paths;     /* as they were typed; none means all */
	const char *to;        /* a real path, or NULL for the workspace */
	bool held_too, drops;
	json_t *list; /* to add the changes to; NULL prints them */

	/* Only export_batch sets these. */
	const char *task;
	bool *is_found; /* by path: whether some task has it */
};

/* Each returns the exit status, or -1. */
int export_run(struct arena *arena, const struct store *store, const struct export_order *order,
	       struct error *err);
/* Makes the branch, and says so on stdout or in the list. */
int export_branch(struct arena *arena, const struct store *store, const struct export_order *order,
		  const char *name, struct error *err);
int export_batch(struct arena *arena, const struct store *store, const struct batch_folder *batch,
		 const struct export_order *order, struct error *err);
