/*
 * A task on a Nomad cluster. The submitter's worker makes the run and its staged copy, and sends a
 * job with the task and that copy. The node answers in files, which the worker reads through Nomad:
 *   record   lines that start with a word: `ready`, then `audit` and `transcript`, then `end`
 *   ending   the result, and the paths that changed
 *   changes  a bundle with what is now at those paths
 * Folders that do not fit in the job follow in parts, each in a job of its own that only moves it
 * there and is then purged.
 * A node starts only on GO_SIGNAL, which one allocation gets, so no replacement can run it again.
 */
#pragma once

#include <signal.h>

#include "programs/batch/batch.h"

#define NODE_ENGINE "nomad-node"
#define PAYLOAD_TASK "task"
#define ANSWER_FOLDER "data" /* in the allocation's own */
#define ANSWER_RECORD "record"
#define ANSWER_ENDING "ending"
#define ANSWER_CHANGES "changes"
#define GO_SIGNAL SIGUSR1
#define HALT_SIGNAL SIGUSR2
/* Each job is stored by every server. */
#define LARGEST_PAYLOAD (4 * MIB)
#define LARGEST_CARGO GIB

enum {
	DEFAULT_REMOTE_JOBS = 16
};

/* The folders that go to a node, each as a bundle. */
enum cargo_kind {
	CARGO_WORKSPACE,
	CARGO_JUDGE,
	CARGO_KINDS
};
#define CARGO_NAME(kind) ((kind) == CARGO_WORKSPACE ? "workspace" : "judge")

struct cargo {
	struct slice bundles[CARGO_KINDS]; /* mapped; empty for none */
	bool is_in_parts;
	int kind; /* and the part of it that is to arrive next; CARGO_KINDS once all have */
	size_t part;
	int64_t sent_at; /* 0 while that is not under way */
};

/* nomad.c. A job is named after its run. */
/* Fails if Nomad cannot be reached, or no node could ever take a task. */
int nomad_check(const struct policy *policy, struct error *err);
int nomad_submit(const struct run_spec *request, struct slice task, const struct cargo *cargo,
		 struct error *err);
/* The job's allocations, as a list. */
json_t *nomad_allocations(const char *run, struct error *err);
struct placement {
	struct arena *arena;
	const char *allocation, *node, *node_id; /* NULL until it is placed */
};
/* Has these bytes put among the answers, as `name`. */
int nomad_submit_part(const char *run, const struct placement *placed, const char *name,
		      struct slice bytes, struct error *err);
/* The state of the first allocation that was ever seen, or "" while there is none. */
const char *nomad_state(struct arena *arena, const json_t *allocations, struct placement *placed);
int nomad_signal(const char *allocation, int number, struct error *err);
/* Of one of the answers. */
int nomad_size(const char *allocation, const char *name, uint64_t *size, struct error *err);
/* Fills the empty file out with exactly len bytes of it, and rewinds that. */
int nomad_read(const char *allocation, const char *name, uint64_t offset, uint64_t len, int out,
	       struct error *err);
/* Ends and removes the job, or says why it could not. */
void nomad_withdraw(const char *run);
/* The same for the job of its part, if there is one. */
void nomad_withdraw_part(const char *run);

/* payload.c */
/* These refuse what cannot work on another host, and what would put a secret into a job. */
int payload_check_policy(const struct batch *batch, const struct policy *policy, struct error *err);
int payload_check_task(const struct batch *batch, const struct batch_task *task, struct error *err);
/* Makes the run's staged copy, and submits the job. */
int payload_send(struct arena *arena, const struct batch *batch, const struct batch_task *task,
		 const struct policy *derived, const struct run_spec *request,
		 const struct run *run, struct cargo *cargo, struct error *err);
/* Takes the next step with the parts, for a node that waits for them. */
int payload_send_parts(struct cargo *cargo, const char *run, const struct placement *placed,
		       struct error *err);

/* ingest.c: nothing from a node enters the store unchecked. */
struct ingest {
	struct arena *arena;
	const struct run *run;
	struct audit audit;
	int transcript;
	struct buf pending; /* of the record, short of a whole line */
	uint64_t received, room;
	bool is_ready, has_ended;
	const char *outcome; /* as the log has it, or NULL */
};
int ingest_take_record(struct ingest *ingest, struct slice bytes, struct error *err);
int ingest_check_result(const struct ingest *ingest, const json_t *result, struct error *err);
/* Makes the node's changes in the staged copy, and returns them as this host judges them. */
json_t *ingest_take_changes(const struct ingest *ingest, const json_t *paths, int bundle,
			    struct error *err);

/* remote.c. Like worker_perform, on the cluster. */
json_t *remote_perform(struct arena *arena, const struct batch *batch,
		       const struct batch_task *task, const struct policy *derived,
		       struct run_spec request);

struct node_job {
	struct batch batch;
	json_t *payload;
	struct batch_task task;
	struct narrowed narrowed;
	const char *run;
	int answers, record;
	sigset_t signals;
	bool is_withdrawn; /* Nomad is ending the job */
};

/* node_prepare.c. Returns 0 if no signal came in time. */
int node_await_signal(struct node_job *node, int64_t ms);
/* Reads the job payload, and passes this host's gates. */
int node_prepare(struct node_job *node, const char *folder, struct error *err);
/* node.c. The job's own program. folder has the job payload. */
int node_main(struct arena *arena, const char *folder, struct error *err);
