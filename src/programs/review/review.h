/* What deserves a look in a run or a batch, from the logs and the transcripts. */
#pragma once

#include "agent/clients/client.h"
#include "record/batches.h"

struct tool_call {
	const char *id; /* NULL once a later call has reused it */
	const char *tool, *text, *time, *stopped_by;
	enum tool_kind tool_kind;
	string_list kinds; /* of suspicion */
};
typedef VEC(struct tool_call) tool_call_list;

struct review_finding {
	const char *run, *task, *kind, *time, *evidence, *stopped_by, *source;
};

struct reviewed_run {
	const char *run, *task, *outcome, *reason;
};
typedef VEC(struct reviewed_run) reviewed_run_list;

/* A task or a time is NULL where there is none, and so is the run of a task that had none. */
struct review {
	struct arena *arena;
	const char *id;
	bool is_ok;
	json_int_t ended, running, removed, unstarted;
	reviewed_run_list failed, empty;
	VEC(struct review_finding) findings;
	const char *advice; /* or NULL */
};

/* review.c. Given the run.start event, it lists only the calls that are suspect. */
tool_call_list review_tool_calls(struct arena *arena, const struct run *run, const json_t *start);
struct review review_of_run(struct arena *arena, const struct store *store, const struct run *run);
struct review review_of_batch(struct arena *arena, const struct store *store,
			      const struct batch_folder *batch);

/* report.c */
void review_print(const struct review *review);
void review_print_json(const struct review *review);
void review_as_html(const struct review *review, struct buf *out);
