/* Ending runs and batches that other processes supervise. */
#pragma once

#include "record/store.h"

/* Does not wait for the run to end. */
int ask_to_stop(const struct store *store, const char *id, struct error *err);
/* Stops each run or batch, and waits until it is cleaned up. *ids gets those of the runs. */
int stop_and_wait(struct arena *arena, const struct store *store, const string_list *references,
		  string_list *ids, struct error *err);
