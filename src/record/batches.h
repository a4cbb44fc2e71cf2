/*
 * What other commands read of a batch:
 *   batches/ID/journal.jsonl  a line for each event; `task.start` and `task.end` have `task`, and
 *                             `run` unless the task was refused before it had one
 *   batches/ID/lock           locked, as a live entry is, while the batch runs
 */
#pragma once

#include "record/result.h"

#define BATCHES_FOLDER "batches"
#define BATCH_PREFIX "batch-"
#define BATCH_JOURNAL "journal.jsonl"
#define BATCH_LOCK "lock"

enum {
	BATCH_VERSION = 1
};

struct batch_folder {
	char id[sizeof BATCH_PREFIX + RUN_ID_LEN]; /* the prefix, and digits like a run's */
	int dir;
};
#define NO_BATCH_FOLDER ((struct batch_folder){ .dir = -1 })

/* reference is an id, or a unique start of one beyond the prefix. Returns 1, 0 for none, or -1. */
int batch_find(const struct store *store, const char *reference, struct batch_folder *batch,
	       struct error *err);
/* Opens whichever the reference names. Returns 1 for a batch, 0 for a run, or -1. */
int batch_or_run_find(const struct store *store, const char *reference, struct batch_folder *batch,
		      struct run *run, struct error *err);
/* *pid is 0 for a holder in another PID namespace. */
bool batch_owner(const struct batch_folder *batch, pid_t *pid);
void batch_folder_close(struct batch_folder *batch);

/* One name that stands for the id, and for no other: HumanEval/0 is HumanEval%2F0. */
const char *task_folder(struct arena *arena, const char *id);

enum journal_event {
	JOURNAL_OTHER,
	JOURNAL_BATCH_START,
	JOURNAL_TASK_START,
	JOURNAL_TASK_END,
	JOURNAL_PAUSE
};

/* A line of the journal. What the line lacks is "" or 0. */
struct journal_entry {
	enum journal_event event;
	const char *task, *run, *outcome;
	enum cause cause;
	size_t number;      /* of the task, from 1 */
	size_t tasks;       /* in the batch, at its start */
	const char *output; /* the file that the batch's stdout went to, at its start */
};

/* The entry's strings are in the line or the arena. */
struct journal_entry journal_entry_of(struct arena *arena, const json_t *line);
typedef int journal_visitor(void *user, const struct journal_entry *entry, struct error *err);
/* Visits each line until that returns -1. A line that a crash cut short is skipped. */
int journal_read(int dir, journal_visitor *visit, void *user, struct error *err);
/* From each task that has had a run to the id of its last. NULL if the journal cannot be read. */
json_t *journal_last_runs(int dir, struct error *err);
/* Appends a whole line, and takes over fields. */
int journal_write(int journal, const char *event, json_t *fields, struct error *err);
