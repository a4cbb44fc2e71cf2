/* From the end of the workload to the result. Each step is taken whatever became of the others. */
#include <signal.h>
#include <sys/file.h>

#include "base/units.h"
#include "sandbox/sandbox.h"
#include "wire/control.h"
#include "wire/parser.h"
#include "workspace/missing.h"

enum {
	GIT_FATAL = 128,
	DELIVERY_MS = 60000,
	PEERS_TIMEOUT_MS = 120000,
	HELPER_TIMEOUT_MS = 2000,
	CALLER_TIMEOUT_MS = 2000,
	ALERTS_TIMEOUT_MS = 5000,
	OBSERVER_TIMEOUT_MS = 300000,
	STOPPED_OBSERVER_MS = 15000
};

static void fail_clean_up(struct context *context, struct error *err)
{
	context->result.cleanup_incomplete = true;
	error_append(err, "`cordon gc` tries again");
	context_fail(context, err);
}

static bool has_egress_ended(void *user)
{
	return !link_is_up(&((struct sandbox *)user)->network.egress.link);
}

static bool is_delivery_over(void *user)
{
	return has_egress_ended(user) || ((struct sandbox *)user)->signals.end_requests;
}

static bool has_broker_ended(void *user)
{
	return !link_is_up(&((struct sandbox *)user)->network.broker.link);
}

/* Lets what the sandbox sent arrive, and collects the helpers' last records. */
static void end_network(struct sandbox *sandbox)
{
	struct context *context = &sandbox->context;
	struct network *network = &sandbox->network;
	/* A guest is still alive here, and could keep cordon-egress busy. */
	bool is_guest = sandbox->boundary.needs_sync;
	publish_close(&network->publishing);
	while (reader_serve(&network->egress.link.reader) && !context_is_concluded(context) &&
	       !is_guest)
		continue;
	int64_t now = steady_clock_ms(),
		left = is_guest ? sandbox->timers.deadline - now : DELIVERY_MS;
	bool is_cut =
		context_is_concluded(context) || (is_guest && context->runtime_error) || left < 0;
	int64_t delivery_ms = is_cut ? 0 : MIN(left, DELIVERY_MS);
	egress_ask_to_finish(&network->egress, (uint64_t)delivery_ms);
	if (sandbox_wait(sandbox, is_delivery_over, now + delivery_ms + HELPER_TIMEOUT_MS) &&
	    !has_egress_ended(sandbox)) {
		sandbox->signals.end_requests = 0;
		context_conclude(context, OUTCOME_STOPPED,
				 "the run was ended before all that it sent was delivered");
		egress_ask_to_finish(&network->egress, 0);
		sandbox_wait(sandbox, has_egress_ended, steady_clock_ms() + HELPER_TIMEOUT_MS);
	}
	if (context->phase == PHASE_ENDING) {
		broker_ask_to_finish(&network->broker);
		sandbox_wait(sandbox, has_broker_ended, steady_clock_ms() + HELPER_TIMEOUT_MS);
	}
	network_finish(network);
}

static bool has_synced(void *user)
{
	return !workspace_is_busy(&((struct sandbox *)user)->workspace);
}

static void end_boundary(struct sandbox *sandbox)
{
	struct context *context = &sandbox->context;
	struct error err;
	workspace_fetch_last(&sandbox->workspace);
	/* A sync with the host may be under way, and the workload must not outlast its time for
	 * that. */
	if (!sandbox->boundary.needs_sync && workspace_is_busy(&sandbox->workspace) &&
	    sandbox->boundary.process.pid > 0)
		kill(sandbox->boundary.process.pid, SIGKILL);
	if (!sandbox_wait(sandbox, has_synced, 0))
		workspace_give_up(&sandbox->workspace);
	if (boundary_end(sandbox->runtime, &sandbox->boundary, &context->run,
			 context->result.exit_code > 0 || context->result.signal, &err) < 0)
		fail_clean_up(context, &err);
	context_add_notice(context, sandbox->boundary.notice);
	limits_keep_alarms(&sandbox->timers, 1);
	parser_stop_all();
	workspace_release(&sandbox->workspace);
	array_each(fd, sandbox->streams.inner)
		close_fd(fd);
}

/* The command's own status, or a stop, must not pass for all being well. */
static void report_lost_changes(struct context *context, const char *lost_changes)
{
	enum outcome outcome = context->result.outcome;
	if (outcome != OUTCOME_LIMIT && outcome != OUTCOME_ERROR)
		result_conclude(
			context->arena, &context->result,
			(struct ending){ RANK_OVERRULING, OUTCOME_ERROR, context->runtime_error });
	context_add_notice(context, lost_changes);
}

static bool have_peers_ended(void *user)
{
	return hub_is_deserted(&((struct sandbox *)user)->peers.hub);
}

static void end_peers(struct sandbox *sandbox)
{
	if (!have_peers_ended(sandbox) &&
	    !sandbox_wait(sandbox, have_peers_ended, steady_clock_ms() + PEERS_TIMEOUT_MS))
		context_add_notice(
			&sandbox->context,
			"a peer did not end within 2 minutes, so its supervisor was killed");
	peers_close(sandbox);
	background_close(sandbox);
}

static void clean_up(struct sandbox *sandbox)
{
	struct error err;
	string_list cgroups = cgroups_paths(sandbox->context.arena, &sandbox->boundary.cgroups);
	int status = workspace_sweep(&sandbox->workspace, &err);
	vec_each(path, &cgroups)
		if (status == 0)
			status = cgroup_remove(*path, &err);
	cgroups_leave(&sandbox->boundary.cgroups);
	if (status < 0)
		fail_clean_up(&sandbox->context, &err);
}

static bool is_output_over(void *user)
{
	struct sandbox *sandbox = user;
	return streams_check(&sandbox->streams) || sandbox->signals.end_requests;
}

/* A slow reader gets all the output, but one that has stopped cannot outlast the deadline. */
static void drain_output(struct sandbox *sandbox)
{
	struct context *context = &sandbox->context;
	int64_t soon = steady_clock_ms() + END_GRACE_MS;
	bool is_hurried =
		context->phase == PHASE_REFUSING || context->result.outcome == OUTCOME_STOPPED;
	if (!sandbox_wait(sandbox, is_output_over,
			  is_hurried || sandbox->timers.deadline < soon ? soon
									: sandbox->timers.deadline))
		context_hit_limit(context, "timeout");
	else if (!streams_check(&sandbox->streams))
		context_conclude(context, OUTCOME_STOPPED,
				 "the run was ended before its output was read");
	streams_finish(&sandbox->streams);
}

static bool is_observer_done(void *user)
{
	const struct sandbox *sandbox = user;
	return !sandbox->spec->observer->is_awaited || sandbox->signals.end_requests;
}

/* For an agent's monitor. Whoever has stopped the run does not want to wait long. */
static void await_observer(struct sandbox *sandbox)
{
	bool is_stopped = sandbox->context.result.outcome == OUTCOME_STOPPED;
	sandbox_wait(sandbox, is_observer_done,
		     steady_clock_ms() + (is_stopped ? STOPPED_OBSERVER_MS : OBSERVER_TIMEOUT_MS));
	sandbox->spec->observer->settle(sandbox->spec->observer);
}

static void record_limit(struct sandbox *sandbox, const char *limit, bool ended_run)
{
	struct context *context = &sandbox->context;
	alerts_record(&sandbox->admission.alerts, "limit.hit",
		      json_pack("{sssb}", "limit", limit, "ended_run", ended_run), true);
	/* Such a limit only makes a call fail, so the command's own status stands. */
	if (!ended_run && context->result.exit_code != 0)
		vec_push(context->arena, &context->notices,
			 describe_limit(context->arena, context->policy, limit));
}

static bool have_alerts_ended(void *user)
{
	return !alerts_reap(&((struct sandbox *)user)->admission.alerts);
}

static void settle_outcome(struct sandbox *sandbox, bool is_out_of_pids)
{
	struct context *context = &sandbox->context;
	struct arena *arena = context->arena;
	struct result *result = &context->result;
	const struct plan *plan = &sandbox->workspace.plan;
	if (is_out_of_pids)
		record_limit(sandbox, "pids", false);
	if (sandbox->is_scratch_full)
		record_limit(sandbox, "tmp", false);
	if (result->exit_code >= 0 || result->signal) {
		context_conclude(context, result_own_outcome(result), NULL);
	} else {
		context_conclude(
			context, OUTCOME_ERROR,
			context->runtime_error
				? context->runtime_error
				: "the sandbox was killed from outside, or cordon-init crashed");
		result->signal = context->may_have_run ? SIGKILL : 0;
	}
	if (result->limit)
		record_limit(sandbox, result->limit, true);
	result->denied = denials_to_json(&sandbox->admission.denials);
	denials_describe(arena, &sandbox->admission.denials, context->run.id, &context->notices);
	sandbox->admission.alerts.is_awaited = true;
	sandbox_wait(sandbox, have_alerts_ended, steady_clock_ms() + ALERTS_TIMEOUT_MS);
	alerts_finish(&sandbox->admission.alerts);
	const char *no_repository =
		result->exit_code == GIT_FATAL ? explain_missing_repository(arena, plan) : NULL;
	if (no_repository)
		vec_push(arena, &context->notices, no_repository);
	if (result->outcome != OUTCOME_FAILED)
		return;
	vec_extend(arena, &context->notices, &plan->hints);
	const struct relay *relay = sandbox->streams.relay;
	if (relay)
		explain_obstacles(arena, plan,
				  arena_printf(arena, "%s\n%s", relay_tail(relay, STDERR_FILENO),
					       relay_tail(relay, STDOUT_FILENO)),
				  &context->notices);
}

static bool have_callers_their_answers(void *user)
{
	return gateway_is_drained(&((struct sandbox *)user)->gateway);
}

static void record_result(struct context *context)
{
	struct error err;
	bool is_recorded = context->audit.fd >= 0 && result_record(&context->result, &context->run,
								   &context->audit, &err) == 0;
	if (!is_recorded && context->audit.fd >= 0)
		context_fail(context, &err);
	/* Until now, the socket's name told callers that a result was on its way. */
	unlinkat(context->run.dir, CONTROL_SOCKET, 0);
	/* While the live entry stays, a later command finishes the job. */
	if (is_recorded && !context->result.cleanup_incomplete)
		live_release(context->store, &context->run);
}

void sandbox_finish(struct sandbox *sandbox)
{
	struct context *context = &sandbox->context;
	struct boundary *boundary = &sandbox->boundary;
	bool was_launched = context->phase == PHASE_ENDING;
	struct error err;
	/* What waits for a guest or a person now gives up. */
	scheduler_resume(&sandbox->workspace.scheduler);
	admission_close(&sandbox->admission);
	dialog_close(&sandbox->streams.dialog);
	peers_dismiss(sandbox);
	/* A guest lives on while its changes come back, and only claims that its work has ended. */
	if (boundary->needs_sync)
		end_network(sandbox);
	end_boundary(sandbox);
	bool is_out_of_pids = was_launched && (cgroups_ran_out_of_pids(&boundary->cgroups) ||
					       boundary->sync.state & GUEST_OUT_OF_PIDS);
	if (was_launched) {
		context->result.duration_ms = steady_clock_ms() - sandbox->timers.started_at;
		if (boundary_ran_out_of_memory(boundary))
			context_hit_limit(context, "memory");
		streams_check(&sandbox->streams);
	}
	if (sandbox->workspace.lost_changes)
		report_lost_changes(context, sandbox->workspace.lost_changes);
	if (sandbox->streams.relay)
		relay_stop_input(sandbox->streams.relay);
	end_peers(sandbox);
	clean_up(sandbox);
	if (!boundary->needs_sync)
		end_network(sandbox);
	drain_output(sandbox);
	if (was_launched && sandbox->spec->observer)
		await_observer(sandbox);
	if (was_launched)
		settle_outcome(sandbox, is_out_of_pids);
	gateway_finish(&sandbox->gateway);
	sandbox_wait(sandbox, have_callers_their_answers, steady_clock_ms() + CALLER_TIMEOUT_MS);
	gateway_close(&sandbox->gateway);
	if (workspace_finish(&sandbox->workspace, &err) < 0)
		context_fail(context, &err);
	/* The lock tells `watch` and `stop` that a verdict is still to come. */
	if (sandbox->spec->has_judge)
		flock(context->run.dir, LOCK_EX | LOCK_NB);
	record_result(context);
}
