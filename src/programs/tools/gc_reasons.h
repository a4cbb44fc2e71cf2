/* Why `gc` keeps an old run, apart from changes that wait. */
#pragma once

#include "record/store.h"

/*
 * In words that follow "which", or NULL. judges has the ids of the runs that were another's judge;
 * those, and peers, only ever stay with the run that they served.
 */
const char *gc_reason_to_keep(const struct store *store, const struct run *run,
			      const json_t *judges);
bool gc_is_of_running_batch(const struct store *store, const struct run *run);
