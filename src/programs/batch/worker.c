/* One task, in a process of its own. */

#include <sys/socket.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/peers.h"
#include "programs/batch/cluster.h"
#include "programs/batch/journal.h"
#include "rules/evaluate.h"

static int file_holding(struct slice text)
{
	auto_close int file = memory_file(text);
	return file < 0 || fchmod(file, 0644) < 0 ? -1 : take_fd(&file);
}

static int write_below(struct arena *arena, int top, const char *path, struct slice text)
{
	auto_close int folder = make_dirs_beneath(top, path_parent(arena, path), 0755);
	if (folder < 0)
		return -1;
	/* It is there if an earlier try was refused. */
	unlinkat(folder, path_name(path), 0);
	return create_file(folder, path_name(path), 0644, text.ptr, text.len);
}

int worker_lay_files(struct arena *arena, const struct batch_task *task,
		     const struct narrowed *narrowed, struct run_spec *request, struct error *err)
{
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	auto_close int top = -1;
	if (narrowed->is_only_files &&
	    (top = make_dirs_beneath(slash, narrowed->policy.workspace.path + 1, 0755)) < 0)
		return fail_errno(err, "cannot make a folder for the task's files");
	vec_each(file, &task->files) {
		int status = top >= 0 ? write_below(arena, top, file->path, file->content)
				      : file_holding(file->content);
		if (status < 0)
			return fail_errno(err, "cannot write the task's file %s", file->path);
		if (top < 0)
			vec_push(arena, &request->seeds,
				 (struct seed){ .path = file->path, .file = status });
	}
	return 0;
}

json_t *worker_perform(struct arena *arena, const struct store *store,
		       const struct batch_task *task, struct run_spec request)
{
	auto_close int input = task->input.ptr ? file_holding(task->input) : dup(STDIN_FILENO);
	string_list notices = { 0 };
	int status;
	if (input < 0 || dup2(input, STDIN_FILENO) < 0)
		return result_without_run(OUTCOME_REFUSED, CAUSE_ENVIRONMENT,
					  "cannot give the task its stdin");
	close_fd(&input);
	request.metadata = task->metadata;
	if (task->prompt)
		return agent_run(arena, store, request, task->prompt, &status, &notices);
	request.argv = task->argv;
	return command_run_judged(arena, store, request);
}

struct worker {
	const struct batch *batch;
	const struct batch_task *task;
	const struct policy *policy;
	int link;
	bool is_warm; /* and not yet taken */
	struct short_text policy_digest;
};

static bool note_start(const char *id, void *listener)
{
	struct worker *worker = listener;
	const struct policy *policy = worker->policy;
	bool reaches_out = policy->network.allow.len || policy_has_broker(policy) ||
			   policy_asks_about_hosts(policy) || peers_reach_out(policy) ||
			   worker->batch->is_remote;
	struct error err;
	if (journal_task_start(worker->batch->journal, worker->task, id, reaches_out, &err) < 0) {
		say("%s", err.text);
		return false;
	}
	return true;
}

static bool note_taken(const char *id, void *user)
{
	struct worker *worker = user;
	worker->is_warm = false;
	return send(worker->link, "", 1, MSG_NOSIGNAL) == 1 && note_start(id, worker);
}

/* The batch's policy is frozen, but a task's Compose file is not. */
static bool is_still_due(void *user)
{
	const struct worker *worker = user;
	const struct batch *batch = worker->batch;
	struct narrowed again;
	struct error ignored;
	return !budget_pools_spent(&batch->pools) &&
	       narrow_to_task(batch->arena, batch, worker->task, &again, &ignored) == 0 &&
	       text_equal(policy_digest(&again.policy).text, worker->policy_digest.text);
}

/* A command starts where cordon does if it can, and a task is to start at its workspace's top. */
static int step_out_of(struct arena *arena, const char *workspace, struct error *err)
{
	const char *current = path_current(arena),
		   *below = current ? path_within(path_real_so_far(arena, workspace), current)
				    : NULL;
	return below && *below && chdir("/") < 0 ? fail_errno(err, "cannot leave %s", current) : 0;
}

static json_t *do_task(struct arena *arena, struct worker *worker)
{
	const struct batch *batch = worker->batch;
	const struct batch_task *task = worker->task;
	struct narrowed *narrowed = arena_alloc(arena, sizeof *narrowed);
	struct warmth warmth = { .link = worker->link,
				 .ignored = batch->output,
				 .is_current = is_still_due,
				 .taken = note_taken,
				 .user = worker };
	struct redactor redactor = batch->redactor;
	struct run_spec request = { .policy = &narrowed->policy,
				    .redactor = &redactor,
				    .batch = batch->folder.id,
				    .task = task->id,
				    .pools = batch->pools,
				    .capture_size = batch->capture_size,
				    .disposal = batch->discards ? DISPOSAL_DISCARD : DISPOSAL_KEEP,
				    .warmth = worker->is_warm ? &warmth : NULL,
				    .created = worker->is_warm ? NULL : note_start,
				    .listener = worker };
	struct error err;
	if (budget_pools_spent(&batch->pools))
		return result_without_run(
			OUTCOME_REFUSED, CAUSE_OPERATOR,
			describe_limit(arena, &batch->policy, budget_pools_spent(&batch->pools)));
	if (narrow_to_task(arena, batch, task, narrowed, &err) < 0 ||
	    worker_lay_files(arena, task, narrowed, &request, &err) < 0 ||
	    (narrowed->policy.workspace.path && !batch->is_remote &&
	     step_out_of(arena, narrowed->policy.workspace.path, &err) < 0))
		return result_without_run(OUTCOME_REFUSED, CAUSE_ENVIRONMENT, err.text);
	worker->policy = &narrowed->derived;
	if (worker->is_warm)
		worker->policy_digest = policy_digest(&narrowed->policy);
	request.credentials = narrowed->credentials;
	redactor_learn(arena, &redactor, &narrowed->policy);
	return batch->is_remote ? remote_perform(arena, batch, task, &narrowed->derived, request)
				: worker_perform(arena, &batch->store, task, request);
}

_Noreturn void worker_main(const struct batch *batch, const struct batch_task *task,
			   const struct supervisor *self, int link)
{
	struct error err;
	struct worker worker = { batch, task, .link = link, .is_warm = link >= 0 };
	json_t *result = do_task(batch->arena, &worker);
	if (worker.is_warm)
		_exit(0);
	json_object_set(result, "metadata", task->metadata);
	supervisor_report(self, result);
	_exit(journal_task_end(batch->journal, task->id, task->number, result, &err) < 0
		      ? EXIT_REFUSED
		      : 0);
}
