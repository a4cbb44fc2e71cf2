/* Finishes the work of supervisors that died. */
#pragma once

#include "record/store.h"
#include "workspace/scan/sweep.h"

struct recovery {
	string_list cleaned; /* ids */
	size_t failed;
};

/* With retry, also the runs that ended properly but could not be cleaned up. */
struct recovery recover_runs(struct arena *arena, const struct store *store, bool retry);
/* The lines that tell the operator what a sweep did. */
void describe_sweep(struct arena *arena, const char *run_id, const struct sweep_report *report,
		    string_list *lines);
