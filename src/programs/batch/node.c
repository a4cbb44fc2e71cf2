/* A node's side of a task on a cluster: the run, and the answers. */
#include <stdio.h>
#include <sys/wait.h>

#include "agent/transcript.h"
#include "base/interrupt.h"
#include "base/path.h"
#include "base/text.h"
#include "programs/batch/cluster.h"
#include "sandbox/recover.h"
#include "wire/bundle.h"
#include "workspace/view/compare.h"

enum {
	RELAY_PERIOD_MS = 100,
	SUBMITTER_TIMEOUT_MS = 600000
};

static int await_go(struct node_job *node, struct error *err)
{
	if (write_all(node->record, "ready\n", strlen("ready\n")) < 0)
		return fail_errno(err, "cannot answer");
	for (int number; (number = node_await_signal(node, SUBMITTER_TIMEOUT_MS)) != GO_SIGNAL;)
		if (number != SIGCHLD)
			return fail(err, "it was never told to start");
	return 0;
}

static _Noreturn void supervise(struct node_job *node, const struct supervisor *self)
{
	struct batch *batch = &node->batch;
	struct run_spec request = { .policy = &node->narrowed.policy,
				    .redactor = &batch->redactor,
				    .credentials = node->narrowed.credentials,
				    .id = node->run,
				    .batch = json_get_text(node->payload, "batch"),
				    .task = node->task.id,
				    .capture_size = batch->capture_size,
				    .disposal =
					    batch->discards ? DISPOSAL_DISCARD : DISPOSAL_KEEP };
	supervisor_stand_apart(self);
	redactor_learn(batch->arena, &batch->redactor, request.policy);
	const json_t *result = worker_perform(batch->arena, &batch->store, &node->task, request);
	supervisor_report(self, json_pack("{ss}", "reason", json_get_text(result, "reason")));
	_exit(0);
}

struct relayed {
	const char *word, *file;
	off_t offset;
};

/* A line that is still being written waits for the next time. */
static int relay(const struct node_job *node, struct relayed *tail)
{
	AUTO(run_close) struct run run = NO_RUN;
	auto_close int fd = run_open(&node->batch.store, node->run, &run) < 0
				    ? -1
				    : open_regular(run.dir, tail->file, 0);
	auto_free char *line = NULL;
	size_t cap = 0;
	int status = 0;
	if (fd < 0 || lseek(fd, tail->offset, SEEK_SET) < 0)
		return 0;
	FILE *file = must_have(fdopen(take_fd(&fd), "r"));
	for (ssize_t len;
	     !status && (len = getline(&line, &cap, file)) > 0 && line[len - 1] == '\n';
	     tail->offset += len)
		status = dprintf(node->record, "%s %s", tail->word, line) < 0 ? -1 : 0;
	fclose(file);
	return status;
}

/* *err also says why the run was refused, in case it left no record. */
static int run_task(struct node_job *node, struct error *err)
{
	struct relayed tails[] = { { "audit", AUDIT_FILE }, { "transcript", TRANSCRIPT_FILE } };
	struct supervisor supervisor;
	pid_t child = supervisor_fork(&supervisor);
	int fault = 0;
	if (child == 0)
		supervise(node, &supervisor);
	if (child < 0)
		return fail_errno(err, "cannot start a supervisor");
	for (bool has_ended = false; !has_ended;) {
		int number = node_await_signal(node, RELAY_PERIOD_MS);
		if (number == HALT_SIGNAL || node->is_withdrawn || fault)
			kill(child, STOP_SIGNAL);
		if ((has_ended = waitpid(child, NULL, WNOHANG) != 0))
			recover_runs(node->batch.arena, &node->batch.store, false);
		array_each(tail, tails)
			fault = !fault && relay(node, tail) < 0 ? errno : fault;
	}
	json_auto_t *result = supervisor_collect(&supervisor);
	const char *reason = json_get_text(result, "reason");
	if (fault)
		return fail(err, "cannot pass the record on: %s", strerror(fault));
	error_format(err, 0, "%s", *reason ? reason : "the run left no result");
	return 0;
}

static int pack_changes(const struct node_job *node, const struct run *run, json_t *changed,
			struct error *err)
{
	struct arena *arena = node->batch.arena;
	AUTO(stage_close) struct stage stage = NO_STAGE;
	struct comparison comparison;
	int found = stage_take(arena, run, STAGE_FOLDER, WAIT_FOR_LOCK, &stage, err);
	if (found <= 0 || stage_compare(&stage, &comparison, err) < 0)
		return found ? -1 : 0;
	if (stage_is_incomplete(&stage))
		return fail(err, "the guest's changes are incomplete, so they stay on the node");
	vec_each(change, &comparison.changes) {
		json_t *item = json_pack("{si}", "mode", (int)change->mode);
		json_put_bytes(item, "path", change->path, strlen(change->path));
		json_push(changed, item);
	}
	auto_close int out = openat(node->answers, ANSWER_CHANGES,
				    O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	const char *tree = path_real(arena, fd_path(stage.tree).text);
	if (out < 0 || !tree)
		return fail_errno(err, "cannot pack the changes");
	return bundle_pack(tree, out, err) < 0 ? fail_within(err, "the changes stay on the node")
					       : stage_drop(run, STAGE_FOLDER, err);
}

/* Leaves *err as it is if the run has no result. */
static json_t *gather_ending(const struct node_job *node, struct error *err)
{
	AUTO(run_close) struct run run = NO_RUN;
	json_auto_t *changed = json_array();
	json_auto_t *result = run_open(&node->batch.store, node->run, &run) == 0
				      ? json_read_file(run.dir, RESULT_FILE)
				      : NULL;
	return !result || pack_changes(node, &run, changed, err) < 0
		       ? NULL
		       : json_pack("{sOsO}", "result", result, "changed", changed);
}

static int answer(struct node_job *node, const char *folder, struct error *err)
{
	auto_buf struct buf line = { 0 };
	json_auto_t *ending = node_prepare(node, folder, err) < 0 || await_go(node, err) < 0 ||
					      run_task(node, err) < 0
				      ? NULL
				      : gather_ending(node, err);
	if (!ending)
		ending = json_pack("{so}", "fault",
				   json_text(redact_text(node->batch.arena, &node->batch.redactor,
							 err->text)));
	json_add_line(&line, ending);
	if (create_file(node->answers, ANSWER_ENDING, 0600, line.data, line.len) < 0 ||
	    write_all(node->record, "end\n", strlen("end\n")) < 0)
		return fail_errno(err, "cannot answer");
	/* Nomad may remove the files of a job that has ended. */
	while (!node->is_withdrawn && node_await_signal(node, SUBMITTER_TIMEOUT_MS))
		continue;
	return 0;
}

int node_main(struct arena *arena, const char *folder, struct error *err)
{
	const char *shared = path_from_env("NOMAD_ALLOC_DIR"), *real = path_real(arena, folder);
	struct node_job node = { NO_BATCH };
	node.batch.arena = arena;
	if (!shared || !real)
		return fail(err,
			    "--engine " NODE_ENGINE " is for the jobs that `cordon batch` submits");
	auto_close int answers = open(path_join(arena, shared, ANSWER_FOLDER), O_PATH | O_CLOEXEC);
	/* If Nomad starts this allocation again, the file is there. */
	auto_close int record =
		openat(answers, ANSWER_RECORD, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (record < 0)
		return fail_errno(err, "cannot begin the record in %s", shared);
	node.answers = answers;
	node.record = record;
	node.signals = SIGNAL_SET(GO_SIGNAL, HALT_SIGNAL, SIGTERM, SIGINT, SIGCHLD, STOP_SIGNAL);
	sigprocmask(SIG_BLOCK, &node.signals, NULL);
	int status = answer(&node, real, err);
	task_close(&node.task);
	json_decref(node.payload);
	batch_close(&node.batch);
	return status;
}
