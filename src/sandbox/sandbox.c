#include "sandbox/sandbox.h"

#include <signal.h>

#include "base/read_ahead.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "sandbox/recover.h"
#include "wire/parser.h"
#include "workspace/missing.h"
#include "workspace/scan/sweep.h"

enum {
	GIT_FATAL = 128
};

void sandbox_conclude(struct sandbox *sandbox, enum outcome outcome, const char *reason)
{
	if (sandbox->concluded)
		return;
	sandbox->concluded = true;
	sandbox->result.outcome = outcome;
	sandbox->result.reason = reason ? arena_strdup(sandbox->arena, reason) : NULL;
}

void sandbox_fall_short(struct sandbox *sandbox, int code, const char *action)
{
	struct error err;
	error_format(&err, code, "the supervisor cannot %s", action);
	sandbox_conclude(sandbox, OUTCOME_ERROR, err.text);
}

/* Unlike a conclusion, this overrules what came before: a protection or a record is missing. */
static void fail_run(struct sandbox *sandbox, const struct error *err)
{
	if (sandbox->result.reason && sandbox->result.outcome == OUTCOME_REFUSED)
		return;
	if (sandbox->result.reason)
		vec_push(sandbox->arena, &sandbox->notices, sandbox->result.reason);
	sandbox->concluded = false;
	sandbox->result.limit = NULL;
	sandbox_conclude(sandbox, OUTCOME_ERROR, err->text);
}

const char *describe_limit(struct arena *arena, const struct policy *policy, const char *name)
{
	const struct limits *limits = &policy->limits;
	if (text_equal(name, "until"))
		return arena_printf(arena, "the grant of %s ran out (until)",
				    policy_first_expiry(policy)->path);
	if (text_equal(name, "timeout"))
		return arena_printf(arena, "the time ran out after %s (limits.timeout, --timeout)",
				    format_duration(limits->timeout.value).text);
	if (text_equal(name, "memory"))
		return arena_printf(
			arena, "the sandbox ran out of its %s of memory (limits.memory, --memory)",
			format_size(limits->memory.value).text);
	if (text_equal(name, "pids"))
		return arena_printf(
			arena,
			"the sandbox reached its %llu processes and threads (limits.pids, --pids)",
			(unsigned long long)limits->pids.value);
	if (text_equal(name, "disk"))
		return arena_printf(arena, "the %s grew by more than %s (limits.disk)",
				    policy->workspace.is_read_only ? "image" : "staged workspace",
				    format_size(limits->disk.value).text);
	if (text_equal(name, "turns") || text_equal(name, "tokens"))
		return arena_printf(arena, "the budget of %llu is spent (limits.%s)",
				    (unsigned long long)(text_equal(name, "turns")
								 ? limits->turns.value
								 : limits->tokens.value),
				    name);
	if (text_equal(name, TOKEN_POOL_LIMIT))
		return "the batch's budget of tokens is spent (--total-tokens)";
	if (text_equal(name, "tmp"))
		return arena_printf(arena,
				    "the sandbox filled its %s of scratch space (limits.tmp)",
				    format_size(limits->tmp.value).text);
	const struct limit *stream = text_equal(name, "input") ? &limits->input : &limits->output;
	return arena_printf(arena, "the %s went over %s (limits.%s)", name,
			    format_size(stream->value).text, name);
}

void sandbox_hit_limit(struct sandbox *sandbox, const char *limit)
{
	if (sandbox->concluded)
		return;
	sandbox->result.limit = limit;
	sandbox_conclude(sandbox, OUTCOME_LIMIT,
			 describe_limit(sandbox->arena, sandbox->spec->policy, limit));
}

void sandbox_check_limits(struct sandbox *sandbox, bool memory_too)
{
	struct relay_state state =
		sandbox->relay ? relay_poll(sandbox->relay) : (struct relay_state){ 0 };
	if (sandbox->boundary.sync.state & GUEST_OUT_OF_MEMORY ||
	    (memory_too &&
	     cgroups_ran_out_of_memory(&sandbox->boundary.cgroups, sandbox->boundary.memory_limit)))
		sandbox_hit_limit(sandbox, "memory");
	if (state.input_over_limit || state.output_over_limit)
		sandbox_hit_limit(sandbox, state.output_over_limit ? "output" : "input");
	if (state.input_was_shared)
		sandbox_conclude(sandbox, OUTCOME_ERROR, INPUT_WAS_SHARED);
	if (state.read_error)
		sandbox_conclude(sandbox, OUTCOME_ERROR,
				 arena_printf(sandbox->arena, "cannot read the command's input: %s",
					      strerror(state.read_error)));
	if (state.write_error)
		sandbox_conclude(sandbox, OUTCOME_ERROR,
				 arena_printf(sandbox->arena,
					      "cannot write the command's output: %s",
					      strerror(state.write_error)));
}

bool sandbox_record(struct sandbox *sandbox, const char *event, json_t *fields)
{
	struct error err;
	/* Calls that are allowed are each logged, so a workload could fill the host's disk. */
	if ((uint64_t)sandbox->audit.size > LARGEST_AUDIT_LOG && !sandbox->concluded)
		sandbox_conclude(sandbox, OUTCOME_ERROR,
				 arena_printf(sandbox->arena,
					      "the audit log is over %s, so the run is ended",
					      format_size(LARGEST_AUDIT_LOG).text));
	if (audit_write(&sandbox->audit, event, fields, &err) == 0)
		return true;
	if (sandbox->result.outcome != OUTCOME_ERROR)
		fail_run(sandbox, &err);
	return false;
}

static void record_limit(struct sandbox *sandbox, const char *limit, bool ended_run)
{
	if (sandbox_record(sandbox, "limit.hit",
			   json_pack("{sssb}", "limit", limit, "ended_run", ended_run)))
		alerts_fire(&sandbox->alerts, &sandbox->audit, true);
}

/* These limits only make a call fail, so the command's own status stands. */
static void note_exhausted(struct sandbox *sandbox, const char *limit)
{
	record_limit(sandbox, limit, false);
	if (sandbox->result.exit_code != 0)
		vec_push(sandbox->arena, &sandbox->notices,
			 describe_limit(sandbox->arena, sandbox->spec->policy, limit));
}

static void clean_up(struct sandbox *sandbox)
{
	struct arena *arena = sandbox->arena;
	struct sweep_report report = { 0 };
	struct error err;
	string_list cgroups = cgroups_paths(arena, &sandbox->boundary.cgroups);
	int status = 0;
	refresh_finish(sandbox);
	if (sandbox->command_sent)
		status = sweep(arena, &sandbox->plan.sweep, &sandbox->run, sandbox->plan.changes,
			       &report, &err);
	if (sandbox->launched && status == 0 && sandbox->plan.changes && !sandbox->result.changes)
		sandbox->result.changes = changes_to_json(arena, sandbox->plan.changes);
	vec_each(path, &cgroups)
		if (status == 0)
			status = cgroup_remove(*path, &err);
	cgroups_leave(&sandbox->boundary.cgroups);
	vec_each(path, &report.held)
		vec_push(arena, &sandbox->result.held, *path);
	vec_each(notice, &sandbox->plan.notices)
		vec_push(arena, &sandbox->result.notices, *notice);
	vec_each(notice, &report.notices)
		vec_push(arena, &sandbox->result.notices, *notice);
	describe_sweep(arena, sandbox->run.id, &report, &sandbox->notices);
	if (status < 0) {
		sandbox->result.cleanup_incomplete = true;
		error_append(&err, "`cordon gc` tries again");
		fail_run(sandbox, &err);
	}
}

static void settle_outcome(struct sandbox *sandbox, bool out_of_pids)
{
	struct result *result = &sandbox->result;
	if (out_of_pids)
		note_exhausted(sandbox, "pids");
	if (sandbox->scratch_full)
		note_exhausted(sandbox, "tmp");
	if (result->exit_code >= 0)
		sandbox_conclude(sandbox, result->exit_code ? OUTCOME_FAILED : OUTCOME_OK, NULL);
	else if (result->signal)
		sandbox_conclude(sandbox, OUTCOME_SIGNALLED, NULL);
	sandbox_conclude(sandbox, OUTCOME_ERROR,
			 sandbox->runtime_error
				 ? sandbox->runtime_error
				 : "the sandbox was killed from outside, or cordon-init crashed");
	if (result->exit_code < 0 && !result->signal && sandbox->command_sent)
		result->signal = SIGKILL;
	if (result->limit)
		record_limit(sandbox, result->limit, true);
	result->denied = denials_to_json(&sandbox->network.denials);
	if (sandbox->gateway.denied)
		json_array_extend(result->denied, sandbox->gateway.denied);
	denials_describe(sandbox->arena, &sandbox->network.denials, sandbox->run.id,
			 &sandbox->notices);
	const char *failed_alerts = alerts_finish(sandbox->arena, &sandbox->alerts);
	if (failed_alerts) {
		vec_push(sandbox->arena, &sandbox->notices, failed_alerts);
		vec_push(sandbox->arena, &result->notices, failed_alerts);
	}

	const char *no_repository =
		result->exit_code == GIT_FATAL
			? explain_missing_repository(sandbox->arena, &sandbox->plan)
			: NULL;
	if (no_repository)
		vec_push(sandbox->arena, &sandbox->notices, no_repository);
	if (result->outcome == OUTCOME_FAILED)
		vec_each(hint, &sandbox->plan.hints)
			vec_push(sandbox->arena, &sandbox->notices, *hint);
}

static void end_network(struct sandbox *sandbox)
{
	publish_close(sandbox);
	egress_finish(sandbox);
	broker_finish(sandbox);
}

static void end_boundary(struct sandbox *sandbox)
{
	struct boundary *boundary = &sandbox->boundary;
	struct error err;
	/* A guest lives on while its changes come back, and only claims that its work has ended. */
	if (boundary->needs_sync) {
		gateway_refuse_more(sandbox);
		end_network(sandbox);
	}
	sandbox->lost_changes = workspace_sync_finish(sandbox);
	gateway_refuse_more(sandbox);
	if (boundary_end(sandbox->runtime, boundary, &sandbox->run,
			 sandbox->result.exit_code > 0 || sandbox->result.signal, &err) < 0) {
		sandbox->result.cleanup_incomplete = true;
		error_append(&err, "`cordon gc` tries again");
		fail_run(sandbox, &err);
	}
	deadline_stop_interrupting(&sandbox->alarms);
}

/* The command's own status must not pass for all being well. */
static void note_lost_changes(struct sandbox *sandbox)
{
	enum outcome outcome = sandbox->result.outcome;
	sandbox->concluded &= outcome == OUTCOME_LIMIT || outcome == OUTCOME_ERROR;
	sandbox_conclude(sandbox, OUTCOME_ERROR, sandbox->runtime_error);
	vec_push(sandbox->arena, &sandbox->notices, sandbox->lost_changes);
	vec_push(sandbox->arena, &sandbox->result.notices, sandbox->lost_changes);
}

static void finish(struct sandbox *sandbox)
{
	struct result *result = &sandbox->result;
	struct error err;
	end_boundary(sandbox);
	staging_release_reserve(sandbox);
	array_each(fd, sandbox->stdio)
		close_fd(fd);
	bool out_of_pids =
		sandbox->launched && (cgroups_ran_out_of_pids(&sandbox->boundary.cgroups) ||
				      sandbox->boundary.sync.state & GUEST_OUT_OF_PIDS);
	if (sandbox->launched) {
		result->duration_ms = steady_clock_ms() - sandbox->started_at;
		sandbox_check_limits(sandbox, true);
	}
	if (sandbox->lost_changes)
		note_lost_changes(sandbox);
	if (sandbox->relay)
		relay_stop_input(sandbox->relay);
	gateway_sum_changes(sandbox);
	clean_up(sandbox);
	if (!sandbox->boundary.needs_sync)
		end_network(sandbox);
	if (sandbox->relay) {
		sandbox_drain_output(sandbox);
		sandbox_check_limits(sandbox, false);
		result->stdout_capture = relay_capture(sandbox->relay, STDOUT_FILENO);
		result->stderr_capture = relay_capture(sandbox->relay, STDERR_FILENO);
	}
	observing_finish(sandbox);
	console_restore(&sandbox->console);
	if (sandbox->launched)
		settle_outcome(sandbox, out_of_pids);
	gateway_finish(sandbox);
	if (staging_finish(sandbox, &err) < 0)
		fail_run(sandbox, &err);
	bool recorded = sandbox->audit.fd >= 0 &&
			result_record(result, &sandbox->run, &sandbox->audit, &err) == 0;
	if (!recorded && sandbox->audit.fd >= 0)
		fail_run(sandbox, &err);
	/* Until now, the socket's name told callers that a result was on its way. */
	unlinkat(sandbox->run.dir, CONTROL_SOCKET, 0);
	/* While the live entry stays, a later command finishes the job. */
	if (recorded && !result->cleanup_incomplete)
		live_release(sandbox->store, &sandbox->run);
}

struct sandbox *sandbox_run(struct arena *arena, const struct store *store,
			    const struct run_spec *spec)
{
	struct sandbox *sandbox = arena_alloc(arena, sizeof *sandbox);
	struct error err;
	*sandbox = (struct sandbox){ .arena = arena,
				     .spec = spec,
				     .store = store,
				     .run = NO_RUN,
				     .audit = NO_AUDIT,
				     .init.fd = -1,
				     .runtime_program.fd = -1,
				     .image = NO_IMAGE,
				     .kernel = NO_KERNEL,
				     .boundary = NO_BOUNDARY,
				     .network = NO_NETWORK,
				     .broker = NO_BROKERING,
				     .gateway = NO_GATEWAY,
				     .stdio = { -1, -1, -1 },
				     .signals = -1,
				     .root = -1,
				     .result = EMPTY_RESULT };
	if (sandbox_launch(sandbox, &err) == 0)
		sandbox_supervise(sandbox);
	else if (cgroups_ran_out_of_memory(&sandbox->boundary.cgroups,
					   sandbox->boundary.memory_limit))
		sandbox_conclude(sandbox, OUTCOME_REFUSED,
				 "limits.memory is too small for the sandbox to start");
	else
		sandbox_conclude(sandbox, OUTCOME_REFUSED, err.text);
	if (sandbox->run.dir >= 0)
		finish(sandbox);
	return sandbox;
}

const struct result *sandbox_result(const struct sandbox *sandbox)
{
	return &sandbox->result;
}

const struct run *sandbox_folder(const struct sandbox *sandbox)
{
	return &sandbox->run;
}

string_list sandbox_notices(const struct sandbox *sandbox)
{
	return sandbox->notices;
}

const char *sandbox_lost_changes(const struct sandbox *sandbox)
{
	return sandbox->lost_changes;
}

void sandbox_close(struct sandbox *sandbox)
{
	broker_finish(sandbox);
	parser_stop_all();
	if (sandbox->relay)
		relay_close(sandbox->relay);
	json_decref(sandbox->result.changes);
	json_decref(sandbox->result.denied);
	json_decref(sandbox->network.totals);
	json_decref(sandbox->gateway.denied);
	free(sandbox->network.slots);
	publish_close(sandbox);
	close_fd(&sandbox->network.program.fd);
	deadline_close(&sandbox->alarms);
	json_decref(sandbox->image_facts);
	image_close(&sandbox->image);
	kernel_close(&sandbox->kernel);
	boundary_free(sandbox->runtime, &sandbox->boundary);
	sweep_plan_close(&sandbox->plan.sweep);
	audit_close(&sandbox->audit);
	run_close(&sandbox->run);
	close_fd(&sandbox->init.fd);
	close_fd(&sandbox->runtime_program.fd);
	close_fd(&sandbox->signals);
	close_fd(&sandbox->root);
	refresh_close(sandbox);
	staging_close(sandbox);
}
