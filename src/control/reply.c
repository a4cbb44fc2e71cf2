#include "base/units.h"
#include "control/request.h"
#include "workspace/missing.h"

void request_reply(struct request *request, json_t *reply, int status)
{
	auto_buf struct buf text = { 0 };
	struct error err;
	json_add_line(&text, reply);
	json_decref(reply);
	for (struct slice rest = slice_of(&text), part; rest.len;) {
		slice_take(&rest, MIN(rest.len, CONTROL_CHUNK), &part);
		channel_post(&request->channel, &(struct frame){ CONTROL_REPLY, .payload = part });
	}
	channel_post(&request->channel, &(struct frame){ CONTROL_DONE, (uint32_t)status });
	channel_flush(&request->channel, &err);
}

void request_list_step(struct request *request)
{
	if (!request->steps)
		return;
	json_t *ending = result_ending(&request->result);
	json_put(ending, "argv",
		 json_texts(request_words(request)->at, request_words(request)->len));
	json_push(request->steps, ending);
}

static json_t *describe_result(struct request *request)
{
	const struct context *context = request->gateway->context;
	struct result *result = &request->result;
	result->denied = denials_to_json(&request->caller.denials);
	denials_describe(&request->arena, &request->caller.denials, context->run.id,
			 &result->notices);
	if (result->outcome == OUTCOME_FAILED)
		explain_obstacles(&request->arena, &request->gateway->workspace->plan,
				  request->pipes.tail.text, &result->notices);
	result->id = context->run.id;
	result->duration_ms = steady_clock_ms() - request->arrived_at;
	/* What its caller would not look at waits for the next result. */
	if (request->channel.fd >= 0 && request->report.held)
		result->changes = workspace_take_changes(request->gateway->workspace);
	if (request->order.capture_size) {
		result->stdout_capture = &request->pipes.captures[STDOUT_FILENO];
		result->stderr_capture = &request->pipes.captures[STDERR_FILENO];
	}
	memcpy(result->audit_head, context->audit.head, sizeof result->audit_head);
	json_t *reply = result_to_json(result, context->redactor);
	json_put(reply, "request", json_integer(request->number));
	if (request->steps) {
		json_put(reply, "steps", json_incref(request->steps));
		json_put(reply, "steps_not_run",
			 json_integer(
				 (json_int_t)(request->order.steps.len - request->step_index - 1)));
	}
	return reply;
}

void request_answer(struct request *request)
{
	struct context *context = request->gateway->context;
	enum outcome outcome = request->result.outcome;
	request_list_step(request);
	json_t *reply = describe_result(request);
	request->state = REQUEST_ANSWERED;
	pipes_release(&request->pipes);
	request_reply(request, reply, result_exit_status(&request->result));
	if (request_is_command(request) && !request->order.is_shell && outcome != OUTCOME_OK &&
	    outcome != OUTCOME_REFUSED && outcome != OUTCOME_STOPPED &&
	    context->policy->commands.on_failure == FAILURE_STOP && context->phase < PHASE_ENDING)
		context_conclude(context, OUTCOME_STOPPED,
				 arena_printf(&request->arena,
					      "request %lld failed, which ended the sandbox "
					      "(commands.on_failure)",
					      request->number));
}
