/* Follows runs by their logs and transcripts, so it needs nothing of their supervisors. */
#pragma once

#include "agent/transcript.h"
#include "record/batches.h"

enum {
	WATCH_VERSION = 1,
	RECENT_CALLS = 8
};

struct watched {
	struct watched *next;
	struct run run;
	char label[65];
	bool has_judge;
	struct follower log, transcript;
	json_t *limits, *spent; /* spent: an amount for each capability */
	json_int_t denials, waiting;
	struct usage usage, monitors_usage;
	json_t *task;                 /* or NULL */
	int64_t started_at, heard_at; /* by the wall clock */
	bool is_agent, is_idle, is_repeating;
	uint64_t recent_calls[RECENT_CALLS]; /* hashes of its tool calls, in a ring */
	size_t calls;
};

struct watch_feed {
	const struct store *store;
	const struct batch_folder *batch; /* NULL for one run, or for all that are live */
	bool follows_all, is_over, was_idle;
	struct follower journal;
	struct watched *runs;
	json_int_t tasks, ended, failed;
	json_t *endings;    /* its keys: the tasks that failed, which a resume may run again */
	struct usage usage; /* of its runs that have ended */
	int64_t started_at, ended_at; /* of the batch's last start; the second is 0 until it ends */
	bool is_paused, prints_json;
	struct buf status; /* the counts that were told last */
	int64_t told_at;
	struct buf lines; /* escaped; the caller takes them from the front */
};

/* feed.c */
/* Returns the run's place in the list, which holds NULL if there is no such run. */
struct watched **feed_add_run(struct watch_feed *feed, const char *id);
/* Reads what has come since the last time, and drops the runs that have ended. */
void feed_advance(struct watch_feed *feed);
void feed_close(struct watch_feed *feed);

/* status.c */
/* Its turns, tokens, cost, amounts and denials. */
const char *watched_budgets(struct arena *arena, const struct watched *watched);
/* One word. */
const char *watched_state(const struct watched *watched);
/* Returns whether the agent has only now begun to repeat itself. */
bool watched_note_call(struct watched *watched, const struct act *call);
/* The batch's counts, time and spend. */
const char *feed_describe(struct arena *arena, const struct watch_feed *feed);
/* Adds a line about the whole, if there is news. */
void feed_add_status(struct watch_feed *feed);

/* screen.c */
int watch_on_terminal(struct watch_feed *feed, struct error *err);
