#pragma once

#include "cli/cli.h"
#include "record/batches.h"

struct export_order {
	const char *reference;
	const char *to;   /* a real path, or NULL */
	const char *task; /* if the run is one of a batch that is exported */
	json_t *list;     /* to add the changes to; NULL prints them */
	bool *is_found;   /* for a batch: by word, whether some task has that path */
};

/* Both return the exit status, or -1. */
int export_run(const struct invocation *call, const struct store *store,
	       const struct export_order *order, struct error *err);
int export_batch(const struct invocation *call, const struct store *store,
		 const struct batch_folder *batch, const struct export_order *order,
		 struct error *err);
