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
	/* That file is the submitter's. */
	batch->policy.file = NULL;
	return check_nothing_shared(&batch->policy, err);
}

static int unpack_workspace(struct node_job *node, const char *folder, struct error *err)
{
	struct policy *policy = &node->narrowed.policy;
	auto_buf struct buf packed = { 0 };
	auto_close int file = memfd_create("workspace", MFD_CLOEXEC);
	if (!policy->workspace.path)
		return 0;
	policy->workspace.path = path_join(node->batch.arena, folder, "work");
	policy->workspace.is_ours = false;
	if (read_inside_path(node->batch.arena, json_get_text(node->payload, "at"),
			     &policy->workspace.at, err) < 0 ||
	    read_part(folder, PAYLOAD_WORKSPACE, &packed, err) < 0)
		return -1;
	if (pwrite(file, buf_text(&packed), packed.len, 0) != (ssize_t)packed.len)
		return fail_errno(err, "cannot unpack the workspace");
	mode_t mask = umask(0);
	int status = bundle_unpack(file, policy->workspace.path, ".", true, err);
	umask(mask);
	return status;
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
	    unpack_workspace(node, folder, err) < 0)
		return -1;
	return pass_gates(node, err);
}
