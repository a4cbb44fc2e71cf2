/* Follows runs by their logs and transcripts, so it needs nothing of their supervisors. */
#pragma once

#include "agent/transcript.h"
#include "record/batches.h"

struct watched {
	struct watched *next;
	struct run run;
	char label[65];
	bool has_judge;
	struct follower log, transcript;
	json_t *limits, *spent; /* spent: an amount for each capability */
	json_int_t turns, tokens, denials, waiting;
};

struct watch_feed {
	const struct store *store;
	const struct batch_folder *batch; /* NULL for one run, or for all that are live */
	bool follows_all, is_over, was_idle;
	struct follower journal;
	struct watched *runs;
	json_int_t tasks, ended, failed;
	json_t *refused;  /* the tasks among those that a resume may yet run */
	struct buf lines; /* escaped; the caller takes them from the front */
};

/* feed.c */
/* Returns the run's place in the list, which holds NULL if there is no such run. */
struct watched **feed_add_run(struct watch_feed *feed, const char *id);
/* Reads what has come since the last time, and drops the runs that have ended. */
void feed_advance(struct watch_feed *feed);
void feed_close(struct watch_feed *feed);
/* Its turns, tokens, amounts and denials. */
const char *watched_budgets(struct arena *arena, const struct watched *watched);

/* screen.c */
int watch_on_terminal(struct watch_feed *feed, struct error *err);
