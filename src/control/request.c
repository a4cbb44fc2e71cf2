#include "control/request.h"

#include <signal.h>

#include "base/text.h"
#include "base/units.h"
#include "workspace/missing.h"

enum {
	GRACE_MS = 2000
};

static void admit_step(struct request *request);

static void conclude(struct request *request, enum outcome outcome, const char *reason)
{
	result_conclude(&request->arena, &request->result, ending_of(outcome, reason));
}

static uint64_t time_allowed(const struct request *request)
{
	const struct policy *policy = request->gateway->context->policy;
	uint64_t most = request->order.is_shell ? policy->limits.timeout.value
						: policy->commands.timeout.value;
	return request->order.timeout_ms && request->order.timeout_ms < most
		       ? request->order.timeout_ms
		       : most;
}

static void send_to_step(const struct request *request, enum message_type type, int number)
{
	channel_post_message(&request->gateway->boundary->channel, type, request->step.stream,
			     (struct message){ { (uint32_t)number } }, -1);
}

static void kill_step(struct request *request)
{
	if (request->state == REQUEST_RUNNING && !request->step.is_killed)
		send_to_step(request, MESSAGE_KILL, 0);
	request->step.is_killed = true;
}

/* For one that has ended. */
static bool is_last_step(const struct request *request)
{
	return request->step_index + 1 == request->order.steps.len ||
	       result_own_outcome(&request->result) != OUTCOME_OK;
}

/* What a step that has started has spent stays spent. */
void request_abort(struct request *request, const char *reason)
{
	if (request->state == REQUEST_UPDATING && is_last_step(request))
		return;
	conclude(request, OUTCOME_STOPPED, reason);
	kill_step(request);
	admission_withdraw(&request->step.action, reason);
}

static void hit_limit(struct request *request, const char *limit)
{
	const struct policy *policy = request->gateway->context->policy;
	uint64_t time = time_allowed(request);
	const char *reason =
		!text_equal(limit, "timeout")
			? describe_limit(&request->arena, policy,
					 request->order.kind == OPERATION_COMMIT ? "disk" : limit)
			: arena_printf(&request->arena, "the time ran out after %s (%s)",
				       format_duration(time).text,
				       time < policy->commands.timeout.value
					       ? "the request's own timeout"
					       : "commands.timeout");
	result_conclude(&request->arena, &request->result,
			(struct ending){ RANK_CAUSE, OUTCOME_LIMIT, reason, limit });
	kill_step(request);
}

/* As with a run, the command gets the signal first, and is killed only if it stays. */
void request_signal(struct request *request, int number)
{
	static const char reason[] = "its caller ended the request";
	bool is_running = request->state == REQUEST_RUNNING && request_is_command(request);
	if (is_running)
		send_to_step(request, MESSAGE_SIGNAL, number);
	if (number == SIGSTOP || number == SIGCONT) {
		request->is_paused = number == SIGSTOP;
	} else if (!is_running) {
		request_abort(request, reason);
	} else if ((number != SIGINT && number != SIGQUIT) || request->interrupts++) {
		int64_t soon = steady_clock_ms() + GRACE_MS;
		conclude(request, OUTCOME_STOPPED, reason);
		request->step.deadline = MIN(soon, request->step.deadline);
	}
}

void request_resize(struct request *request, uint32_t rows, uint32_t columns)
{
	if (request->state == REQUEST_RUNNING && request->order.has_terminal)
		channel_post_message(&request->gateway->boundary->channel, MESSAGE_RESIZE,
				     request->step.stream, (struct message){ { rows, columns } },
				     -1);
}

void request_tick(struct request *request, struct loop *loop)
{
	if (request->state != REQUEST_RUNNING || request->step.is_killed)
		return;
	if (request->pipes.is_over_output)
		hit_limit(request, "output");
	else if (loop_is_due(loop, request->step.deadline))
		hit_limit(request, "timeout");
	else if (pipes_are_starved(&request->pipes))
		hit_limit(request, "input");
	else
		pipes_tick(&request->pipes, loop);
}

/*
 * Whether the request's work was all done, and came back, before the stop. The limits are read here
 * because a run that was stopped first does not record one that the sync then reveals.
 */
static bool is_unaffected_by_stop(const struct request *request)
{
	const struct gateway *gateway = request->gateway;
	return request->step.ended_unasked && request->update.is_whole && is_last_step(request) &&
	       !gateway->workspace->is_over_disk &&
	       !(gateway->boundary->sync.state & (GUEST_OVER_DISK | GUEST_OUT_OF_MEMORY));
}

/* What ends the sandbox is the true cause of whatever the step made of it. */
static void adopt_ending(struct request *request)
{
	const struct context *context = request->gateway->context;
	const struct result *whole = &context->result;
	bool is_unaffected = is_unaffected_by_stop(request);
	if (whole->outcome != OUTCOME_OK && !(whole->outcome == OUTCOME_STOPPED && is_unaffected))
		result_conclude(
			&request->arena, &request->result,
			(struct ending){
				RANK_OVERRULING, whole->outcome,
				arena_printf(&request->arena, "the sandbox has ended: %s",
					     whole->reason ? whole->reason : "it was killed"),
				whole->limit });
	else if (context->runtime_error && request->gateway->boundary->needs_sync)
		result_conclude(
			&request->arena, &request->result,
			(struct ending){ RANK_OVERRULING, OUTCOME_ERROR, context->runtime_error });
	/* A command may answer SIGTERM with status 0, though its work is not done. */
	else if (context->phase >= PHASE_STOPPING && !is_unaffected &&
		 (request_is_command(request) || request->result.exit_code != 0 ||
		  !request->update.is_whole))
		conclude(request, OUTCOME_STOPPED, "the sandbox was stopped");
}

static void finish_step(void *user)
{
	struct request *request = user;
	struct result *result = &request->result;
	admission_remove_caller(request->gateway->admission, &request->caller);
	adopt_ending(request);
	conclude(request, result_own_outcome(result), NULL);
	json_t *fields = json_pack("{sIsI}", "request", request->number, "step",
				   (json_int_t)request->step_index + 1);
	json_object_update_new(fields, result_ending(result));
	if (result->held.len)
		json_put(fields, "held", json_texts(result->held.at, result->held.len));
	context_record(request->gateway->context,
		       request_is_command(request) ? "exec.end" : "file.end", fields);
	if (result->outcome != OUTCOME_OK || is_last_step(request)) {
		request_answer(request);
		return;
	}
	request_list_step(request);
	request->step_index++;
	result->rank = RANK_NONE;
	result->exit_code = -1;
	result->duration_ms = 0;
	admit_step(request);
}

static void collect_step(struct request *request)
{
	request->state = REQUEST_UPDATING;
	request->step.ended_unasked = request->gateway->context->phase == PHASE_RUNNING &&
				      !context_is_over(request->gateway->context);
	request->result.duration_ms = steady_clock_ms() - request->step.started_at;
	pipes_collect(&request->pipes);
	if (request->pipes.is_over_output)
		hit_limit(request, "output");
}

static void end_step(struct request *request)
{
	collect_step(request);
	request->update = (struct workspace_update){
		.ended = 1, .report = &request->report, .done = finish_step, .user = request
	};
	workspace_update(request->gateway->workspace, &request->update);
}

void request_cut_off(struct request *request)
{
	request->result.signal = SIGKILL;
	collect_step(request);
	tally_add(&request->gateway->workspace->untold, NULL);
	finish_step(request);
}

static void end_unstarted(struct request *request, int code, enum spawn_step step)
{
	admission_refund(&request->step.action);
	if (step != SPAWN_PREPARE && step != SPAWN_FIND_USER)
		request->result.exit_code = code == ENOENT && step != SPAWN_ENTER_FOLDER
						    ? EXIT_NOT_FOUND
						    : EXIT_CANNOT_EXECUTE;
	if (step == SPAWN_PREPARE && code == EAGAIN)
		hit_limit(request, "pids");
	else
		conclude(request,
			 step == SPAWN_PREPARE || step == SPAWN_FIND_USER ? OUTCOME_REFUSED
									  : OUTCOME_FAILED,
			 explain_not_started(&request->arena, &request->gateway->workspace->plan,
					     &request->step.spawn, code, step));
	end_step(request);
}

void request_handle(struct request *request, uint32_t type, const struct message *message)
{
	struct gateway *gateway = request->gateway;
	int status = (int)(message->number[0] & 0xffff);
	if (type == MESSAGE_NOT_STARTED) {
		end_unstarted(request, status & 0xfff, (enum spawn_step)message->number[1]);
		return;
	}
	/* A tree that was being killed as its command ended is followed by MESSAGE_GONE too. */
	gateway->lingering += message->number[2] != 0;
	gateway->context->processes += message->number[2] != 0;
	result_take_status(&request->result, status);
	if (status && boundary_ran_out_of_memory(gateway->boundary))
		context_hit_limit(gateway->context, "memory");
	if (message->number[1])
		vec_push(&request->arena, &request->result.notices,
			 describe_limit(&request->arena, gateway->context->policy, "tmp"));
	end_step(request);
}

static int send_step(struct request *request, struct error *err)
{
	struct gateway *gateway = request->gateway;
	auto_buf struct buf payload = { 0 };
	spawn_encode(&request->step.spawn, &payload);
	if (payload.len > FRAME_LIMIT_INWARD)
		return fail(err, "the command and its environment are too long");
	struct frame frame = { MESSAGE_SPAWN, ++gateway->last_stream, slice_of(&payload) };
	for (; frame.fd_count < 3; frame.fd_count++) {
		frame.fds[frame.fd_count] =
			fcntl(request->pipes.inner[frame.fd_count], F_DUPFD_CLOEXEC, 0);
		if (frame.fds[frame.fd_count] < 0) {
			frame_close(&frame);
			return fail_errno(err, "cannot pass on the command's pipes");
		}
	}
	request->step.stream = frame.stream;
	request->pipes.stream = frame.stream;
	channel_post(&gateway->boundary->channel, &frame);
	if (request->is_paused && request_is_command(request))
		send_to_step(request, MESSAGE_SIGNAL, SIGSTOP);
	if (!request->order.has_input)
		pipes_end_input(&request->pipes);
	channel_flush(&gateway->boundary->channel, err);
	return 0;
}

static void start(void *user)
{
	struct request *request = user;
	struct step *step = &request->step;
	struct error err;
	request->state = REQUEST_RUNNING;
	request->gateway->context->processes++;
	admission_add_caller(request->gateway->admission, &request->caller);
	step->started_at = steady_clock_ms();
	step->deadline = step->started_at + (int64_t)time_allowed(request);
	/* A second search inside could find a program that was not decided on. */
	if (request_is_command(request) && !step->spawn.program &&
	    !strchr(step->spawn.argv.at[0], '/')) {
		end_unstarted(request, ENOENT, SPAWN_EXECUTE);
	} else if (send_step(request, &err) < 0) {
		conclude(request, OUTCOME_ERROR, err.text);
		end_step(request);
	}
}

static void refuse(void *user, enum refusal refusal, const char *reason)
{
	struct request *request = user;
	reason = action_explain(&request->step.action, refusal, reason);
	if (refusal == REFUSAL_POLICY || refusal == REFUSAL_APPROVAL) {
		admission_record_denial(&request->step.action, step_describe(request), reason,
					&request->caller);
		conclude(request, OUTCOME_DENIED,
			 arena_printf(&request->arena, "denied: %s", reason));
	} else {
		conclude(request, OUTCOME_REFUSED,
			 arena_printf(&request->arena, "%s%s", reason,
				      refusal == REFUSAL_ENDING       ? ", so nothing more starts"
				      : refusal == REFUSAL_UNRECORDED ? ", so nothing was run"
								      : ""));
	}
	request_answer(request);
}

static void notify_caller(void *user, const json_t *approval)
{
	struct request *request = user;
	auto_buf struct buf line = { 0 };
	if (approval)
		json_add_line(&line, approval);
	channel_post(&request->channel,
		     &(struct frame){ approval ? CONTROL_WAITING : CONTROL_ANSWERED,
				      approval != NULL, slice_of(&line) });
}

/* An export and a sync each count on nothing starting meanwhile. */
static bool may_start(void *user)
{
	const struct gateway *gateway = ((struct request *)user)->gateway;
	return !gateway->exporter && !workspace_is_busy(gateway->workspace);
}

static int prepare(void *user, struct error *err)
{
	struct request *request = user;
	struct workspace *workspace = request->gateway->workspace;
	if (request->step_index == 0 &&
	    pipes_open(&request->pipes, &workspace->plan.identity, err) < 0)
		return -1;
	return workspace_prepare(workspace, &request->report, err);
}

static json_t *describe_start(void *user, const char **event)
{
	const struct request *request = user;
	json_t *fields = step_describe(request);
	json_put(fields, "demands", decision_required_to_json(&request->step.action.decision));
	json_put(fields, "approved", json_boolean(request->step.action.fingerprint));
	json_put(fields, "timeout", json_text(format_duration(time_allowed(request)).text));
	*event = request_is_command(request) ? "exec.start" : "file.start";
	return fields;
}

static const struct action_type step_type = {
	.last_phase = PHASE_RUNNING,
	.reads_files = true,
	.evaluate = step_evaluate,
	.question = step_question,
	.asked = notify_caller,
	.take_turn = may_start,
	.prepare = prepare,
	.describe = describe_start,
	.start = start,
	.refuse = refuse,
};

static void admit_step(struct request *request)
{
	request->state = REQUEST_ADMITTING;
	request->step = (struct step){
		.action = { .type = &step_type, .owner = request, .arena = &request->arena }
	};
	admission_submit(request->gateway->admission, &request->step.action);
}

void request_begin(struct request *request)
{
	const struct order *order = &request->order;
	struct result *result = &request->result;
	uint64_t longest = request->gateway->context->policy->commands.timeout.value;
	request->number = ++request->gateway->last_number;
	request->arrived_at = steady_clock_ms();
	request->steps = order->steps.len > 1 || order->lists_steps ? json_array() : NULL;
	/* The caller of a read or a listing would not look at the news. */
	if (order->kind != OPERATION_READ && order->kind != OPERATION_LIST &&
	    order->kind != OPERATION_PACK && order->kind != OPERATION_COMMIT)
		request->report =
			(struct refresh_report){ &request->arena, &result->held, &result->notices };
	if (order->timeout_ms > longest)
		list_printf(&request->arena, &result->notices,
			    "a request cannot raise its timeout, so it stays at %s "
			    "(commands.timeout)",
			    format_duration(longest).text);
	admit_step(request);
}
