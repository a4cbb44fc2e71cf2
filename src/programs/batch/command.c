/* `cordon batch`: checks the options and the tasks, then runs them here or in the background. */
#include "programs/batch/command.h"
#include "agent/judge_files.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "confine/cgroup.h"
#include "programs/batch/cluster.h"
#include "programs/batch/frozen.h"
#include "programs/verify/gates.h"
#include "runtime/runtime.h"
#include "workspace/scan/plan.h"

#define LARGEST_CAPTURE (256 * MIB)

static int read_jobs(const struct invocation *call, struct batch *batch, struct error *err)
{
	uint64_t jobs = batch->jobs;
	if (call->values[OPTION_JOBS] && parse_count(call->values[OPTION_JOBS], &jobs, err) < 0)
		return fail_within(err, "--jobs");
	batch->jobs = (size_t)jobs;
	return jobs > MOST_JOBS ? fail(err, "--jobs: it must be at most %d", MOST_JOBS) : 0;
}

static int read_totals(const struct invocation *call, struct batch *batch, struct error *err)
{
	const char *tokens = call->values[OPTION_TOTAL_TOKENS],
		   *cost = call->values[OPTION_TOTAL_COST];
	if (tokens && parse_count(tokens, &batch->pools.of[SPEND_TOKENS].most, err) < 0)
		return fail_within(err, "--total-tokens");
	if (cost && parse_amount(cost, &batch->pools.of[SPEND_COST].most, err) < 0)
		return fail_within(err, "--total-cost");
	if ((tokens || cost) && batch->policy.model.provider == PROVIDER_NONE)
		return fail(err, "--total-%s has no use without model.provider",
			    tokens ? "tokens" : "cost");
	return cost ? check_priced(&batch->policy, "--total-cost", err) : 0;
}

static int read_retried(const struct invocation *call, struct batch *batch, struct error *err)
{
	char *rest = call->values[OPTION_RETRY]
			     ? arena_strdup(call->arena, call->values[OPTION_RETRY])
			     : NULL;
	for (const char *name; (name = strsep(&rest, ","));) {
		if (!cause_named(name))
			return fail(err,
				    "--retry: '%s' is not one of: work, environment, model, judge, "
				    "operator",
				    name);
		batch->retried |= 1U << cause_named(name);
	}
	return 0;
}

static int read_settings(const struct invocation *call, struct batch *batch, struct error *err)
{
	const char *engine = call->values[OPTION_ENGINE];
	batch->is_remote = engine && text_equal(engine, "nomad");
	if (engine && !batch->is_remote && !text_equal(engine, "local"))
		return fail(err, "--engine: '%s' is not one of: local, nomad", engine);
	batch->discards = call->values[OPTION_DISCARD];
	batch->capture_size = MIB;
	if (read_totals(call, batch, err) < 0)
		return -1;
	if (batch->discards && batch->policy.agent.judge.argv.len)
		return fail(err,
			    "agent.judge needs the agent's files, so --discard cannot be used");
	return read_jobs(call, batch, err) < 0
		       ? -1
		       : parse_capture_size(call, LARGEST_CAPTURE, &batch->capture_size, err);
}

static int load_policy(const struct invocation *call, struct policy *policy, struct error *err)
{
	struct policy_source source = call->policy;
	source.is_for_agent = true;
	return policy_load(call->arena, all_runtimes, &source, policy, err);
}

static int pass_gates(struct batch *batch, struct policy *sample, struct error *err)
{
	struct plan plan = { .policy = sample, .state_path = batch->store.path };
	enum gate_choice choice = batch->has_prompts ? GATES_FOR_AGENT : GATES_FOR_COMMANDS;
	struct run_spec request = { .policy = sample,
				    .redactor = &batch->redactor,
				    .credentials = batch->credentials };
	/* Each node has its own mounts, and passes the gates of a host for itself. */
	if (batch->is_remote)
		sample->mounts = (mount_list){ 0 };
	if (gates_check_policy(batch->arena, sample, choice, err) < 0 ||
	    plan_check(batch->arena, &plan, err) < 0)
		return -1;
	return batch->is_remote
		       ? nomad_check(sample, err)
		       : gates_check_host(batch->arena, &batch->store, &request, choice, err);
}

static int check_all(struct batch *batch, const char *file, struct error *err)
{
	policy_list samples = { 0 };
	batch->policy.model.is_pooled = array_any(pool, batch->pools.of, pool->most);
	/* First with no workspace, so that a fault of the policy is not blamed on each line. */
	struct policy bare = batch->policy;
	bare.workspace.path = NULL;
	if (check_nothing_shared(&batch->policy, err) < 0 ||
	    (batch->is_remote && payload_check_policy(batch, &batch->policy, err) < 0) ||
	    batch_find_secrets(batch, err) < 0 ||
	    gates_check_policy(batch->arena, &bare, GATES_FOR_COMMANDS, err) < 0 ||
	    (!batch->is_resumed && judge_check_files(batch->store.path, &batch->policy, err) < 0) ||
	    tasks_validate(batch, file, &samples, err) < 0)
		return -1;
	vec_each(sample, &samples)
		if (pass_gates(batch, sample, err) < 0)
			return -1;
	return 0;
}

static int prepare_new(const struct invocation *call, struct batch *batch, struct error *err)
{
	if (!call->words.len)
		return fail(err, "something is missing: cordon batch [OPTIONS] TASKS.jsonl");
	if (call->values[OPTION_RETRY])
		return fail(err, "--retry goes with --resume BATCH");
	warn_of_unused_policy(call);
	if (load_policy(call, &batch->policy, err) < 0 || read_settings(call, batch, err) < 0)
		return -1;
	const struct node *workspace = node_get(batch->policy.document, "workspace");
	batch->is_workspace_stated = workspace && node_get(workspace, "path");
	batch->current = path_current(call->arena);
	batch->frozen = policy_freeze(call->arena, &batch->policy);
	if (tasks_read(batch, call->words.at[0], err) < 0 ||
	    check_all(batch, call->words.at[0], err) < 0)
		return -1;
	return batch_create(batch, err);
}

/* A policy that is given again serves only to bring the secrets that were not stored. */
static int restore_policy(const struct invocation *call, struct batch *batch, struct error *err)
{
	const char *id = batch->folder.id, *withheld = json_string_value(json_array_get(
						   json_object_get(batch->frozen, "withheld"), 0));
	if (!withheld && !call->values[OPTION_POLICY] && !call->policy.overrides.len)
		return policy_thaw(call->arena, batch->frozen, &batch->policy, err);
	if (!call->policy.file && !call->policy.overrides.len)
		return fail(err,
			    "the policy of %s has a secret under `%s`, which was not stored; give "
			    "the same policy options again",
			    id, withheld);
	if (load_policy(call, &batch->policy, err) < 0)
		return -1;
	const char *key = frozen_difference(call->arena, batch->frozen, &batch->policy);
	if (key)
		return fail(
			err, "the policy of %s is frozen, and this one differs under `%s`; %s", id,
			key,
			withheld ? "give the options that it was started with, in the same folder"
				 : "leave the policy's options out");
	return 0;
}

static int prepare_resumed(const struct invocation *call, struct batch *batch, struct error *err)
{
	static const enum option_id fixed[] = { OPTION_TOTAL_TOKENS, OPTION_TOTAL_COST,
						OPTION_CAPTURE, OPTION_DISCARD, OPTION_ENGINE };
	pid_t pid;
	array_each(option, fixed)
		if (call->values[*option])
			return fail(err, "--%s is frozen with the batch, so --resume takes none",
				    options[*option].name);
	if (call->words.len)
		return fail(err, "--resume takes no tasks file, since the batch has its own copy");
	if (batch_open(batch, call->values[OPTION_RESUME], err) < 0)
		return -1;
	const char *id = batch->folder.id;
	if (batch_owner(&batch->folder, &pid))
		return fail(err, "%s is still running; `cordon stop %s` ends it", id, id);
	if (read_jobs(call, batch, err) < 0 || read_retried(call, batch, err) < 0 ||
	    restore_policy(call, batch, err) < 0)
		return -1;
	if (chdir(batch->current) < 0 && chdir("/") < 0)
		return fail_errno(err, "cannot go to %s", batch->current);
	return check_all(batch, BATCH_TASKS, err);
}

/* A warm sandbox counts as a whole run. The container tier starts too soon to gain from one. */
static size_t choose_most_warm(const struct batch *batch, size_t jobs, size_t fit)
{
	if (fit <= jobs || policy_is_jail_only(&batch->policy) || warm_obstacle(&batch->policy))
		return 0;
	size_t wanted = MIN(jobs, MOST_WARM);
	return MIN(wanted, fit - jobs);
}

static size_t choose_jobs(struct batch *batch)
{
	if (batch->is_remote) {
		size_t jobs = batch->jobs ? batch->jobs : DEFAULT_REMOTE_JOBS;
		say("%s: %zu task%s, %zu at a time as far as the cluster has room",
		    batch->folder.id, batch->count, batch->count == 1 ? "" : "s", jobs);
		return jobs;
	}
	struct capacity capacity = capacity_of(batch);
	size_t wanted = batch->jobs ? batch->jobs : capacity.processors;
	size_t fit = capacity.runs, most = MIN(fit, MOST_JOBS);
	size_t jobs = wanted < most ? wanted : most ? most : 1;
	batch->most_warm = choose_most_warm(batch, jobs, most);
	say("%s: %zu task%s, %zu at a time; %zu run%s of %s fit%s in %s's memory%s",
	    batch->folder.id, batch->count, batch->count == 1 ? "" : "s", jobs, fit,
	    fit == 1 ? "" : "s", format_size(batch->largest_memory).text, fit == 1 ? "s" : "",
	    batch->policy.host ? batch->policy.host : "this host",
	    fit < wanted ? ", and a lower --memory lets more in" : "");
	return jobs;
}

/* A version 2 cgroup can be divided only while it is empty, which no worker could bring about. */
static int run_here(struct batch *batch, size_t jobs, bool prints_json, struct error *err)
{
	struct cgroups cgroups;
	cgroups_locate(batch->arena, batch->folder.id, &batch->policy.limits, &cgroups);
	if (cgroups.of[CONTROL_MEMORY].version == 2)
		setenv("CORDON_CGROUP", path_parent(batch->arena, cgroups.of[CONTROL_MEMORY].path),
		       1);
	int status = pool_run(batch, jobs, prints_json, err);
	cgroups_leave(&cgroups);
	return status;
}

/* Whoever waits for the end of a pipe that cordon was given must not wait for the batch's. */
static int leave_caller(const struct batch *batch, struct error *err)
{
	string_list open_fds = { 0 };
	auto_close int messages = openat(batch->folder.dir, BATCH_MESSAGES,
					 O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (setsid() < 0 || list_folder(batch->arena, AT_FDCWD, "/proc/self/fd", &open_fds) < 0 ||
	    redirect_to_null(STDIN_FILENO) < 0 || dup2(messages, STDOUT_FILENO) < 0 ||
	    dup2(messages, STDERR_FILENO) < 0)
		return fail_errno(err, "cannot detach");
	vec_each(name, &open_fds) {
		int fd = (int)strtol(*name, NULL, 10);
		if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
			close(fd);
	}
	return 0;
}

static int detach(const struct invocation *call, struct batch *batch, size_t jobs,
		  struct error *err)
{
	auto_buf struct buf received = { 0 };
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make a pipe");
	auto_close int from_child = ends[0];
	auto_close int to_parent = ends[1];
	pid_t pid = fork();
	if (pid == 0) {
		bool is_ready = batch_take(batch, err) == 0 && leave_caller(batch, err) == 0;
		pool_hold_signals();
		dprintf(to_parent, "%s", is_ready ? batch->folder.id : err->text);
		close_fd(&to_parent);
		if (!is_ready)
			_exit(EXIT_REFUSED);
		return run_here(batch, jobs, false, err);
	}
	close_fd(&to_parent);
	if (pid < 0)
		return fail_errno(err, "cannot detach");
	read_all(from_child, sizeof err->text, &received);
	if (!text_equal(buf_text(&received), batch->folder.id))
		return fail(err, "%s",
			    received.len ? received.data : "the batch died as it started");
	json_auto_t *answer = json_pack("{siss}", "v", BATCH_VERSION, "id", batch->folder.id);
	if (call->values[OPTION_JSON])
		json_print(answer);
	else
		puts(batch->folder.id);
	return 0;
}

int command_batch(const struct invocation *call, struct error *err)
{
	AUTO(batch_close) struct batch batch = NO_BATCH;
	struct stat st;
	const char *engine = call->values[OPTION_ENGINE];
	if (engine && text_equal(engine, NODE_ENGINE) && call->words.len)
		return node_main(call->arena, call->words.at[0], err);
	batch.arena = call->arena;
	if (fstat(STDOUT_FILENO, &st) == 0 && S_ISREG(st.st_mode))
		batch.output = path_real(call->arena, fd_path(STDOUT_FILENO).text);
	if (open_state(call, &batch.store, err) < 0 ||
	    (call->values[OPTION_RESUME] ? prepare_resumed : prepare_new)(call, &batch, err) < 0)
		return -1;
	if (call->values[OPTION_DETACH])
		return detach(call, &batch, choose_jobs(&batch), err);
	if (batch_take(&batch, err) < 0)
		return -1;
	pool_hold_signals();
	return run_here(&batch, choose_jobs(&batch), call->values[OPTION_JSON], err);
}
