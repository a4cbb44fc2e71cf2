/* A node takes nothing on trust from the submitter's host: it checks the task and itself. */
#include <sys/file.h>
#include <sys/mman.h>

#include "base/base64.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/keys.h"
#include "programs/batch/cluster.h"
#include "programs/batch/frozen.h"
#include "programs/verify/dry_run.h"
#include "programs/verify/gates.h"
#include "sandbox/recover.h"
#include "wire/bundle.h"

enum {
	LOOK_EVERY_MS = 50,
	PART_TIMEOUT_MS = 600000
};

int node_await_signal(struct node_job *node, int64_t ms)
{
	int number = sigtimedwait(&node->signals, NULL,
				  &(struct timespec){ ms / 1000, ms % 1000 * 1000000 });
	node->is_withdrawn |= number == SIGTERM || number == SIGINT;
	return MAX(number, 0);
}

static int read_part(const char *folder, const char *name, struct buf *out, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf text = { 0 };
	if (read_file(AT_FDCWD, path_join(&arena, folder, name), 2 * LARGEST_PAYLOAD, &text) < 0)
		return fail_errno(err, "cannot read the job's %s", name);
	return base64_read(buf_text(&text), out) ? 0 : fail(err, "the job's %s is damaged", name);
}

static int open_payload(struct node_job *node, const char *folder, struct error *err)
{
	struct batch *batch = &node->batch;
	auto_buf struct buf text = { 0 };
	if (read_part(folder, PAYLOAD_TASK, &text, err) < 0)
		return -1;
	const json_t *payload = node->payload = json_parse(slice_of(&text));
	if (!text_equal(json_get_text(payload, "cordon"), CORDON_VERSION))
		return fail(err, "it has cordon " CORDON_VERSION ", and the batch needs %.20s",
			    json_get_text(payload, "cordon"));
	node->run = json_get_text(payload, "run");
	if (strlen(node->run) != RUN_ID_LEN || !text_only(node->run, DIGITS "abcdef") ||
	    !json_object_get(payload, "task"))
		return fail(err, "the job's " PAYLOAD_TASK " is damaged");
	batch->is_on_node = true;
	batch->base = json_get_text(payload, "base");
	batch->is_workspace_stated = json_get_bool(payload, "workspace_stated");
	batch->discards = json_get_bool(payload, "discard");
	batch->capture_size = (size_t)json_get_int(payload, "capture");
	/* The folders in which these were written are the submitter's. */
	json_object_update_new(json_object_get(json_object_get(payload, "policy"), "bases"),
			       json_pack("{ssss}", "alerts", "/", "approvals", "/"));
	buf_truncate(&text, 0);
	json_add_line(&text, json_object_get(payload, "task"));
	if (task_parse(batch->arena, slice_of(&text), &node->task, err) < 0 ||
	    policy_thaw(batch->arena, json_object_get(payload, "policy"), &batch->policy, err) < 0)
		return -1;
	/* Those files are the submitter's. */
	batch->policy.file = NULL;
	batch->policy.judge_folders = (string_list){ 0 };
	return check_nothing_shared(&batch->policy, err);
}

static int await_part(struct node_job *node, const char *name, struct error *err)
{
	int64_t end = steady_clock_ms() + PART_TIMEOUT_MS;
	while (faccessat(node->answers, name, F_OK, 0) < 0)
		if (node_await_signal(node, LOOK_EVERY_MS) == HALT_SIGNAL || node->is_withdrawn ||
		    steady_clock_ms() > end)
			return fail(err, "the job's %s did not arrive", name);
	return 0;
}

/* The parts stay where they are, which is how the submitter knows that they have come. */
static int unpack(struct node_job *node, const char *folder, enum cargo_kind kind,
		  const char **path, struct error *err)
{
	struct arena *arena = node->batch.arena;
	const json_t *parts = json_array_get(json_object_get(node->payload, "parts"), kind);
	const char *joined = path_join(arena, folder, "bundle");
	auto_close int file = open(joined, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	unlink(joined);
	for (json_int_t i = 0; i < (parts ? json_integer_value(parts) : 1); i++) {
		auto_buf struct buf bytes = { 0 };
		const char *name = parts ? arena_printf(arena, "%s.%lld", CARGO_NAME(kind), i)
					 : CARGO_NAME(kind);
		if ((parts && await_part(node, name, err) < 0) ||
		    read_part(parts ? fd_path(node->answers).text : folder, name, &bytes, err) < 0)
			return -1;
		if (write_all(file, bytes.data, bytes.len) < 0)
			return fail_errno(err, "cannot unpack the job's %s", name);
	}
	*path = path_join(arena, folder, kind == CARGO_JUDGE ? "judges" : "work");
	lseek(file, 0, SEEK_SET);
	mode_t mask = umask(0);
	int status = bundle_unpack(file, *path, ".", true, err);
	umask(mask);
	return status;
}

static int unpack_folders(struct node_job *node, const char *folder, struct error *err)
{
	struct policy *policy = &node->narrowed.policy;
	policy->workspace.is_ours = false;
	if (policy->workspace.path &&
	    (read_inside_path(node->batch.arena, json_get_text(node->payload, "at"),
			      &policy->workspace.at, err) < 0 ||
	     unpack(node, folder, CARGO_WORKSPACE, &policy->workspace.path, err) < 0))
		return -1;
	policy->agent.judge.is_ours = true;
	return policy->agent.judge.files
		       ? unpack(node, folder, CARGO_JUDGE, &policy->agent.judge.files, err)
		       : 0;
}

/* With the batch's policy and not the task's, so that one dry run serves all its tasks. */
static int pass_gates(struct node_job *node, struct error *err)
{
	struct batch *batch = &node->batch;
	struct policy sample = batch->policy;
	struct run_spec request = { .policy = &sample,
				    .redactor = &batch->redactor,
				    .credentials = batch->credentials };
	enum gate_choice choice = node->task.prompt ? GATES_FOR_AGENT : GATES_FOR_COMMANDS;
	const char *path = node->narrowed.policy.workspace.path;
	sample.agent.judge = (struct judge_policy){ 0 };
	if ((path && policy_move_workspace(batch->arena, &sample, path, err) < 0) ||
	    gates_check_policy(batch->arena, &sample, choice, err) < 0)
		return -1;
	auto_close int turn =
		openat(batch->store.fd, "gates.lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	flock(turn, LOCK_EX);
	int status = require_verified(batch->arena, &batch->store, &sample, err);
	flock(turn, LOCK_UN);
	return status < 0 ? -1
			  : gates_check_host(batch->arena, &batch->store, &request, choice, err);
}

int node_prepare(struct node_job *node, const char *folder, struct error *err)
{
	struct batch *batch = &node->batch;
	AUTO(run_close) struct run namesake = NO_RUN;
	if (open_payload(node, folder, err) < 0 || store_open(batch->arena, &batch->store, err) < 0)
		return -1;
	recover_runs(batch->arena, &batch->store, false);
	if (run_open(&batch->store, node->run, &namesake) == 0)
		return fail(err,
			    "its state folder has this run already; a node needs a CORDON_STATE "
			    "that is not the submitter's");
	if (batch_find_secrets(batch, err) < 0 ||
	    narrow_to_task(batch->arena, batch, &node->task, &node->narrowed, err) < 0 ||
	    unpack_folders(node, folder, err) < 0)
		return -1;
	return pass_gates(node, err);
}
