/*
 * Many runs under one frozen policy. Beside what record/batches.h names, a batch's folder holds:
 *   batch.json    its settings and the policy; a folder without it is a leftover
 *   tasks.jsonl   the tasks file as it was read
 *   tokens, cost  what all its runs have spent, each as 8 bytes
 *   inputs/TASK/  the workspace of a task that has only `files`
 *   messages      the stderr of a detached batch
 */
#pragma once

#include "agent/agent.h"
#include "client/supervisor.h"
#include "programs/batch/task.h"
#include "record/batches.h"

#define BATCH_HEADER "batch.json"
#define BATCH_TASKS "tasks.jsonl"
#define BATCH_INPUTS "inputs"
#define BATCH_MESSAGES "messages"

enum {
	MOST_JOBS = 512,
	MOST_WARM = 16,
	LONGEST_REASON = 4000 /* in the journal and the progress; the result has it whole */
};

struct batch {
	struct arena *arena;
	struct store store;
	struct batch_folder folder;
	int lock, journal, tasks;

	struct policy policy;
	json_t *frozen;
	credential_list credentials;
	struct redactor redactor;

	const char *current;         /* the folder in which it was started */
	const char *base;            /* where a task's workspace starts */
	const char *source;          /* the tasks file, or "" */
	const char *output;          /* the file that stdout goes to, or NULL */
	string_list earlier_outputs; /* those from before a resume */
	size_t count;                /* of tasks */
	bool has_prompts;            /* among them */
	bool is_workspace_stated;    /* by the policy, and not just the current folder */
	bool is_remote, is_resumed, discards;
	size_t jobs;      /* as asked for, or 0 */
	size_t most_warm; /* of the tasks whose sandboxes are launched ahead */
	size_t capture_size;
	struct budget_pools pools;
	string_list judge_folders; /* of the policy and of all tasks, once they are validated */
	uint64_t largest_run, largest_memory; /* the most capacity and limits.memory among them */
	unsigned retried; /* a bit for each cause whose tasks are to run again */
	bool is_on_node;  /* so its policy is already that of its one task */
};
#define NO_BATCH \
	((struct batch){ .store.fd = -1, \
			 .folder = NO_BATCH_FOLDER, \
			 .lock = -1, \
			 .journal = -1, \
			 .tasks = -1 })

/* validate.c. Copies the file to where it can no longer change. "-" is stdin. */
int tasks_read(struct batch *batch, const char *file, struct error *err);
/* Finds the credentials, and teaches the redactor. */
int batch_find_secrets(struct batch *batch, struct error *err);
typedef VEC(struct policy) policy_list;
/*
 * Names each faulty line on stderr. The samples are policies under which to try the gates: one for
 * the tasks with an image, one for those with a Compose file, and one for the rest.
 */
int tasks_validate(struct batch *batch, const char *file, policy_list *samples, struct error *err);

/* derive.c */
/* A task that has less time than the policy gives does not take any from its judge. */
void keep_judges_time(const struct policy *base, struct policy *policy);
/* Refuses what would let tasks see each other. */
int check_nothing_shared(const struct policy *policy, struct error *err);
int derive_for_task(struct arena *arena, const struct batch *batch, const struct batch_task *task,
		    struct policy *policy, struct error *err);

/* narrow.c */
struct narrowed {
	struct policy derived, policy; /* before and after the narrowing */
	credential_list credentials;
	bool is_only_files; /* so the workspace is yet to be made */
};
int narrow_to_task(struct arena *arena, const struct batch *batch, const struct batch_task *task,
		   struct narrowed *narrowed, struct error *err);

/* folder.c */
int batch_create(struct batch *batch, struct error *err);
/* Reads the settings, and leaves the policy frozen. */
int batch_open(struct batch *batch, const char *reference, struct error *err);
/* Makes this process the one that runs it, once the runs of an earlier one have ended. */
int batch_take(struct batch *batch, struct error *err);
void batch_close(struct batch *batch);
/* Removes the batches that ended before then and have no run left. Returns how many failed.
 * With would_go, whose keys are runs that count as gone, it only lists them. */
size_t batches_prune(struct arena *arena, const struct store *store, int64_t before_ms,
		     const json_t *would_go, string_list *removed);

/* worker.c */
/* A task's `files`: as its whole workspace, or as seeds for the copy of one. */
int worker_lay_files(struct arena *arena, const struct batch_task *task,
		     const struct narrowed *narrowed, struct run_spec *request, struct error *err);
/* Runs the task in this process, which can then run no other. Returns its result. */
json_t *worker_perform(struct arena *arena, const struct store *store,
		       const struct batch_task *task, struct run_spec request);
/*
 * The worker's main function. It reports the result, and exits with 0 once that is recorded. With a
 * link, which is otherwise -1, its sandbox is warm. It then begins at a byte from there, and sends
 * one back; until it has, it records and reports nothing.
 */
_Noreturn void worker_main(const struct batch *batch, const struct batch_task *task,
			   const struct supervisor *self, int link);

/* capacity.c */
/* What one run may take, with the processes that serve it. */
uint64_t capacity_for_one(const struct policy *policy);
uint64_t capacity_needed_here(const struct batch *batch);
struct capacity {
	size_t runs; /* that fit in the memory which is available */
	size_t processors;
};
/* Of the machine that runs its sandboxes. */
struct capacity capacity_of(const struct batch *batch);

/* pool.c. Runs the tasks that never started, `jobs` at a time. Returns the exit status. */
int pool_run(struct batch *batch, size_t jobs, bool prints_json, struct error *err);
/* From here on, the signals that stop a batch wait for pool_run. */
void pool_hold_signals(void);
