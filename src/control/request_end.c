/* How a step ended, and the result that its caller gets. A step that fails is the last. */
#include <sys/wait.h>

#include "base/text.h"
#include "base/units.h"
#include "control/request.h"
#include "workspace/missing.h"

bool request_only_looks(const struct request *request)
{
	uint32_t kind = request->order.kind;
	return kind == OPERATION_READ || kind == OPERATION_LIST || kind == OPERATION_PACK ||
	       kind == REQUEST_CHANGES;
}

void request_keep_news(struct request *request, const struct refresh_report *report)
{
	vec_each(path, &report->held)
		vec_push(&request->arena, &request->result.held, *path);
	vec_each(notice, &report->notices)
		vec_push(&request->arena, &request->result.notices, *notice);
}

void request_refresh_after(struct sandbox *sandbox, struct request *request)
{
	auto_arena struct arena arena = { 0 };
	struct gateway *gateway = &sandbox->gateway;
	struct refresh_report report = { .defers_news = request && request_only_looks(request) };
	struct error err;
	workspace_sync_pull(sandbox);
	if (refresh_after(sandbox, gateway_is_idle(gateway), request ? &request->arena : &arena,
			  request ? &report : NULL, &err) < 0)
		sandbox_conclude(sandbox, OUTCOME_ERROR, err.text);
	if (request) {
		tally_add(&gateway->untold, report.changes);
		if (staging_folder(sandbox) < 0)
			tally_add(&gateway->all_changes, report.changes);
		json_decref(report.changes);
		request_keep_news(request, &report);
	}
	/* An idle sandbox is not watched, so what was written since the last check counts now. */
	if (gateway_is_idle(gateway))
		staging_make_due(sandbox);
	staging_keep_limit(sandbox, steady_clock_ms());
}

void record_exec_denial(struct sandbox *sandbox, json_t *fields, const struct decision *decision,
			const char *why, struct result *result)
{
	const struct required_capability *first = decision->required.at;
	json_auto_t *denial =
		json_pack("{soso}", "capability", json_text(first ? first->capability : "command"),
			  "target", json_text(first ? first->target : ""));
	json_object_update(fields, denial);
	json_put(fields, "demands", decision_required_to_json(decision));
	json_put(fields, "reason", json_text(why));
	sandbox_record(sandbox, "exec.deny", fields);
	json_put(denial, "count", json_integer(1));
	json_put(denial, "how", json_text("request"));
	denials_count_request(&sandbox->gateway.denied, denial);
	if (result)
		denials_count_request(&result->denied, denial);
}

void request_reply(struct request *request, json_t *reply, int status)
{
	auto_buf struct buf text = { 0 };
	struct error err;
	json_add_line(&text, reply);
	json_decref(reply);
	for (struct slice rest = slice_of(&text), part; rest.len;) {
		slice_take(&rest, rest.len < CONTROL_CHUNK ? rest.len : CONTROL_CHUNK, &part);
		channel_post(&request->caller, &(struct frame){ CONTROL_REPLY, .payload = part });
	}
	channel_post(&request->caller, &(struct frame){ CONTROL_DONE, (uint32_t)status });
	channel_flush(&request->caller, &err);
}

static void add_step_entry(struct request *request, size_t index, json_t *ending)
{
	const string_list *words = &request->order.steps.at[index];
	json_put(ending, "argv", json_texts(words->at, words->len));
	json_push(request->steps, ending);
}

static json_t *describe_result(struct sandbox *sandbox, struct request *request)
{
	struct result *result = &request->result;
	json_auto_t *network = denials_to_json(&request->network_denials);
	result->denied = result->denied ? result->denied : json_array();
	json_array_extend(result->denied, network);
	denials_describe(&request->arena, &request->network_denials, sandbox->run.id,
			 &result->notices);
	result->id = sandbox->run.id;
	result->duration_ms = steady_clock_ms() - request->arrived_at;
	if (request->caller.fd >= 0 && !request_only_looks(request)) {
		result->changes = tally_to_json(&sandbox->gateway.untold);
		tally_clear(&sandbox->gateway.untold);
	}
	if (request->order.capture_size) {
		result->stdout_capture = &request->pipes.captures[STDOUT_FILENO];
		result->stderr_capture = &request->pipes.captures[STDERR_FILENO];
	}
	memcpy(result->audit_head, sandbox->audit.head, sizeof result->audit_head);
	json_t *reply = result_to_json(result, sandbox->spec->redactor);
	json_put(reply, "request", json_integer(request->number));
	if (request->steps) {
		add_step_entry(request, request->step_index, result_ending(result));
		json_put(reply, "steps", json_incref(request->steps));
		json_put(reply, "steps_not_run",
			 json_integer(
				 (json_int_t)(request->order.steps.len - request->step_index - 1)));
	}
	return reply;
}

void request_answer(struct sandbox *sandbox, struct request *request)
{
	struct result *result = &request->result;
	enum outcome outcome = result->outcome;
	int64_t step_ms = result->duration_ms;
	json_t *reply = describe_result(sandbox, request);
	if (request->steps)
		json_put(json_array_get(request->steps, request->step_index), "duration_ms",
			 json_integer(step_ms));
	request->state = REQUEST_ANSWERED;
	pipes_let_go(sandbox, request);
	request_reply(request, reply, result_exit_status(result));
	if (request->order.kind == OPERATION_COMMAND && outcome != OUTCOME_OK &&
	    outcome != OUTCOME_REFUSED && outcome != OUTCOME_STOPPED &&
	    sandbox->spec->policy->commands.on_failure == FAILURE_STOP)
		sandbox_conclude(sandbox, OUTCOME_STOPPED,
				 arena_printf(&request->arena,
					      "request %lld failed, which ended the sandbox "
					      "(commands.on_failure)",
					      request->number));
}

/* What ends the sandbox is the true cause of whatever the step made of it. */
static void adopt_ending(const struct sandbox *sandbox, struct request *request)
{
	const struct result *whole = &sandbox->result;
	if (sandbox->concluded && whole->outcome != OUTCOME_OK) {
		request->is_concluded = false;
		request->result.limit = whole->limit;
		request_conclude(request, whole->outcome,
				 arena_printf(&request->arena, "the sandbox has ended: %s",
					      whole->reason ? whole->reason : "it was killed"));
	} else if (sandbox->runtime_error && sandbox->boundary.needs_sync) {
		request->is_concluded = false;
		request_conclude(request, OUTCOME_ERROR, sandbox->runtime_error);
	} else if (sandbox->gateway.is_ending &&
		   (request->order.kind == OPERATION_COMMAND || request->result.exit_code != 0)) {
		/* A command may answer SIGTERM with status 0, though its work is not done. */
		request_conclude(request, OUTCOME_STOPPED, "the sandbox was stopped");
	}
}

void request_end_step(struct sandbox *sandbox, struct request *request)
{
	struct result *result = &request->result;
	request->step.is_killed = true;
	pipes_collect(sandbox, request);
	sandbox->gateway.running--;
	result->duration_ms = steady_clock_ms() - request->step.started_at;
	if (sandbox->boundary.channel.fd >= 0)
		request_refresh_after(sandbox, request);
	else
		tally_add(&sandbox->gateway.untold, NULL);
	adopt_ending(sandbox, request);
	request_conclude(request,
			 result->signal      ? OUTCOME_SIGNALLED
			 : result->exit_code ? OUTCOME_FAILED
					     : OUTCOME_OK,
			 NULL);
	json_t *fields = json_pack("{sIsI}", "request", request->number, "step",
				   (json_int_t)request->step_index + 1);
	json_object_update_new(fields, result_ending(result));
	if (result->held.len)
		json_put(fields, "held", json_texts(result->held.at, result->held.len));
	sandbox_record(sandbox, request->order.kind == OPERATION_COMMAND ? "exec.end" : "file.end",
		       fields);
	if (result->outcome != OUTCOME_OK || request->step_index + 1 == request->order.steps.len) {
		request_answer(sandbox, request);
		return;
	}
	add_step_entry(request, request->step_index++, result_ending(result));
	request->is_concluded = false;
	result->exit_code = -1;
	result->duration_ms = 0;
	request_begin_step(sandbox, request);
}

static void note_not_started(struct sandbox *sandbox, struct request *request, int code,
			     enum spawn_step step)
{
	ledger_release(&sandbox->gateway.ledger, &request->step.decision);
	if (step != SPAWN_PREPARE)
		request->result.exit_code = code == ENOENT && step != SPAWN_ENTER_FOLDER
						    ? EXIT_NOT_FOUND
						    : EXIT_CANNOT_EXECUTE;
	if (step == SPAWN_PREPARE && code == EAGAIN) {
		request_hit_limit(sandbox, request, "pids");
		return;
	}
	request_conclude(request, step == SPAWN_PREPARE ? OUTCOME_REFUSED : OUTCOME_FAILED,
			 explain_not_started(&request->arena, &sandbox->plan, &request->step.spawn,
					     code, step));
}

int request_handle_init(struct sandbox *sandbox, struct request *request, uint32_t type,
			const struct message *message, struct error *err)
{
	struct result *result = &request->result;
	int status = (int)(message->number[0] & 0xffff);
	if (type != MESSAGE_EXITED && type != MESSAGE_NOT_STARTED)
		return fail(err, "a frame of type %u is out of order", type);
	/* A tree that was being killed as its command ended is followed by MESSAGE_GONE too. */
	sandbox->gateway.lingering += type == MESSAGE_EXITED && message->number[2];
	if (type == MESSAGE_NOT_STARTED)
		note_not_started(sandbox, request, status & 0xfff,
				 (enum spawn_step)message->number[1]);
	else if (WIFEXITED(status))
		result->exit_code = WEXITSTATUS(status);
	else
		result->signal = WTERMSIG(status);
	if (type == MESSAGE_EXITED && status)
		sandbox_check_limits(sandbox, true);
	if (type == MESSAGE_EXITED && message->number[1])
		vec_push(&request->arena, &result->notices,
			 describe_limit(&request->arena, sandbox->spec->policy, "tmp"));
	request_end_step(sandbox, request);
	return 0;
}
