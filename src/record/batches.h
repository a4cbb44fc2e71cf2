/*
 * What other commands read of a batch:
 *   batches/ID/journal.jsonl  a line for each event; `task.start` and `task.end` have `task`, and
 *                             `run` unless the task was refused before it had one
 *   batches/ID/lock           locked, as a live entry is, while the batch runs
 */
#pragma once

#include "record/store.h"

#define BATCHES_FOLDER "batches"
#define BATCH_PREFIX "batch-"
#define BATCH_JOURNAL "journal.jsonl"
#define BATCH_LOCK "lock"

struct batch_folder {
	char id[sizeof BATCH_PREFIX + RUN_ID_LEN]; /* the prefix, and digits like a run's */
	int dir;
};
#define NO_BATCH_FOLDER ((struct batch_folder){ .dir = -1 })

/* reference is an id, or a unique start of one beyond the prefix. Returns 1, 0 for none, or -1. */
int batch_find(const struct store *store, const char *reference, struct batch_folder *batch,
	       struct error *err);
/* *pid is 0 for a holder in another PID namespace. */
bool batch_owner(const struct batch_folder *batch, pid_t *pid);
void batch_folder_close(struct batch_folder *batch);
