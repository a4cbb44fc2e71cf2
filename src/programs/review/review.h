/* What deserves a look in a run or a batch, from the logs and the transcripts. */
#pragma once

#include "agent/clients/client.h"
#include "cli/cli.h"
#include "record/batches.h"

#define FINDING_MONITOR_FAILURE "monitor-failed"

struct tool_call {
	const char *tool, *text, *time, *stopped_by;
	enum tool_kind tool_kind;
	string_list kinds; /* of suspicion */
};
typedef VEC(struct tool_call) tool_call_list;

struct review_finding {
	const char *run, *task, *kind, *time, *evidence, *stopped_by, *source;
};

/* A task or a time is NULL where there is none, and so is the run of a task that had none. */
struct reviewed_run {
	const char *run, *task;
	size_t number;       /* of its task */
	const char *outcome; /* "" while it runs */
	const char *reason;  /* why it failed or is empty, or NULL */
	enum cause cause;
	bool is_empty, has_dead_target;
	bool is_retried; /* so a later run stands for its task */
	int64_t duration_ms;
	struct usage usage;                          /* with its monitor's */
	json_t *passed, *score, *monitor, *metadata; /* each may be NULL */
	size_t first_finding, findings;
};

struct review {
	struct arena *arena;
	const struct store *store;
	json_t *values; /* holds the runs' JSON */
	const char *id;
	bool is_ok, is_running;
	json_int_t ended, running, removed, unstarted, failed, empty, causes[CAUSE_COUNT];
	json_int_t judged, passed;
	json_int_t scored,
		zeroed; /* in the mean: with a score, and failed by the work without one */
	double score_sum;
	VEC(struct reviewed_run) runs; /* in the order in which they deserve a look */
	VEC(struct review_finding) findings;
	int64_t duration_ms;
	struct usage usage;
	const char *advice, *paused; /* each may be NULL */
};

/* review.c */
extern const enum cause review_causes[CAUSE_COUNT - 1]; /* in the order of the runs */
struct review review_of_run(struct arena *arena, const struct store *store, const struct run *run);
struct review review_of_batch(struct arena *arena, const struct store *store,
			      const struct batch_folder *batch);
void review_close(struct review *review);

/* findings.c. Given the run.start event, it lists only the calls that are suspect. */
tool_call_list review_tool_calls(struct arena *arena, const struct run *run, const json_t *start);
/* result is NULL until there is one. */
void review_find(struct review *review, struct reviewed_run *of, const struct run *run,
		 const json_t *result);

/* monitor.c. Has a model read each ended agent's transcript. batch is NULL for a single run. */
int review_monitor(const struct invocation *call, const struct review *review,
		   const struct batch_folder *batch, struct error *err);

/* report.c */
const char *review_summary(const struct review *review);
/* null if no run has a score. */
json_t *review_mean(const struct review *review);
/* Which runs that is the mean of. */
const char *review_mean_basis(const struct review *review);
const char *review_name(struct arena *arena, const char *task, const char *run);
const char *review_fate(struct arena *arena, const struct review_finding *finding);
/* Its outcome, and the cause if that is not in the heading that it is under. */
const char *review_outcome(struct arena *arena, const struct reviewed_run *run);
/* As a heading for the runs that failed so. */
const char *review_cause_title(enum cause cause);
void review_print(const struct review *review);
void review_print_json(const struct review *review);

/* page.c */
void review_print_page(const struct review *review);
/* page_run.c. A run's own part of it, in about `size` bytes. */
void page_add_run(struct buf *out, const struct review *review, const struct reviewed_run *of,
		  const struct redactor *redactor, size_t size);
void page_add_findings(struct buf *out, const struct review_finding *first, size_t count,
		       bool names_runs);
/* Its name, as a link to that part. */
void page_add_link(struct buf *out, const char *task, const char *run);
