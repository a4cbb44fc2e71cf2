/* Finishes the work of supervisors that died. */
#pragma once

#include "record/store.h"
#include "workspace/scan/sweep.h"

/* In a live entry: the run is another machine's, which has its record, so nothing of it is kept. */
#define SERVED_NOTE "served"

struct recovery {
	string_list cleaned; /* ids */
	size_t failed;
};

/* With retry, also the runs that ended properly but could not be cleaned up. */
struct recovery recover_runs(struct arena *arena, const struct store *store, bool retry);
/* The same in the state folder that a confidential guest has in memory, if this is one. */
void recover_in_memory(struct arena *arena, const struct store *own);
