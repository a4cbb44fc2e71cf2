/* Which tasks are done, and telling the operator. */
#pragma once

#include "programs/batch/batch.h"

struct progress {
	const struct batch *batch;
	bool prints_json;
	size_t ended, ok, running;
	size_t uncleared; /* by their monitors */
	uint8_t *earlier; /* by number: how it ended before a resume */
	size_t streak;    /* of the last endings that were not the work's doing */
	enum cause streak_cause;
	char streak_reason[300];
	int64_t shown_at; /* of the status line; 0 while there is none */
};

/* Reads the journal of a resumed batch, and records the end of each task that was left open. */
int progress_recall(struct progress *progress, struct error *err);
bool progress_has_started(const struct progress *progress, size_t number);
/* The result of a task whose process did not record one. The run's id may be NULL. */
json_t *result_of_abandoned(const struct batch *batch, const char *id);

/* Whether what surrounds the work keeps failing, so that no further task should start. */
bool progress_is_paused(const struct progress *progress);
/* Counts the task, and gives the line for stdout. */
void progress_add(struct progress *progress, const char *task, size_t number, json_t *result,
		  struct buf *line);
/* A status line, if stderr is a terminal. */
void progress_display(struct progress *progress);
void progress_hide(struct progress *progress);
/* Returns the exit status. */
int progress_finish(struct progress *progress);
