/* Each step is ruled on, charged, approved and recorded, in that order, and only then started. */
#include "control/request.h"

#include <signal.h>

#include "base/text.h"
#include "base/units.h"

enum {
	GRACE_MS = 2000
};

static const char *const operation_names[OPERATION_COUNT] = { "exec", "read",     "write",
							      "list", "copy-out", "copy-in" };

static const string_list *words_of(const struct request *request)
{
	return &request->order.steps.at[request->step_index];
}

static bool is_command(const struct request *request)
{
	return request->order.kind == OPERATION_COMMAND;
}

void request_conclude(struct request *request, enum outcome outcome, const char *reason)
{
	if (request->is_concluded)
		return;
	request->is_concluded = true;
	request->result.outcome = outcome;
	request->result.reason = reason ? arena_strdup(&request->arena, reason) : NULL;
}

static uint64_t time_allowed(const struct sandbox *sandbox, const struct request *request)
{
	uint64_t most = sandbox->spec->policy->commands.timeout.value;
	return request->order.timeout_ms && request->order.timeout_ms < most
		       ? request->order.timeout_ms
		       : most;
}

void request_abort(struct sandbox *sandbox, struct request *request)
{
	if (request->state == REQUEST_RUNNING && !request->step.is_killed)
		channel_post_message(&sandbox->boundary.channel, MESSAGE_KILL, request->step.stream,
				     (struct message){ 0 }, -1);
	request->step.is_killed = true;
	if (request->state != REQUEST_ASKING && request->state != REQUEST_QUEUED)
		return;
	ledger_release(&sandbox->gateway.ledger, &request->step.decision);
	approvals_withdraw(sandbox, request);
	request_answer(sandbox, request);
}

void request_hit_limit(struct sandbox *sandbox, struct request *request, const char *limit)
{
	const struct policy *policy = sandbox->spec->policy;
	uint64_t time = time_allowed(sandbox, request);
	if (!request->is_concluded)
		request->result.limit = limit;
	request_conclude(request, OUTCOME_LIMIT,
			 !text_equal(limit, "timeout")
				 ? describe_limit(&request->arena, policy, limit)
				 : arena_printf(&request->arena, "the time ran out after %s (%s)",
						format_duration(time).text,
						time < policy->commands.timeout.value
							? "the request's own timeout"
							: "commands.timeout"));
	request_abort(sandbox, request);
}

/* As with a run, the command hears of it first, and is killed only if it stays. */
static void signal_step(struct sandbox *sandbox, const struct request *request, int number)
{
	channel_post_message(&sandbox->boundary.channel, MESSAGE_SIGNAL, request->step.stream,
			     (struct message){ { (uint32_t)number } }, -1);
}

void request_signal(struct sandbox *sandbox, struct request *request, int number)
{
	bool is_running = request->state == REQUEST_RUNNING && is_command(request);
	if (is_running)
		signal_step(sandbox, request, number);
	if (number == SIGSTOP || number == SIGCONT) {
		request->is_paused = number == SIGSTOP;
		return;
	}
	if (is_running && (number == SIGINT || number == SIGQUIT) && request->interrupts++ == 0)
		return;
	request_conclude(request, OUTCOME_STOPPED, "its caller ended the request");
	int64_t soon = steady_clock_ms() + GRACE_MS;
	if (!is_running)
		request_abort(sandbox, request);
	else if (soon < request->step.deadline)
		request->step.deadline = soon;
}

static void set_variable(struct arena *arena, string_list *env, const char *entry)
{
	vec_each(existing, env) {
		if (strncmp(*existing, entry, strcspn(entry, "=") + 1) == 0) {
			*existing = entry;
			return;
		}
	}
	vec_push(arena, env, entry);
}

static struct decision deny_place(struct arena *arena, const char *named, const char *place)
{
	struct decision decision = { VERDICT_DENY };
	decision.why =
		place ? arena_printf(arena, "%s is outside the workspace and the scratch space",
				     place)
		      : arena_printf(arena, "%s cannot be followed to its end", named);
	vec_push(arena, &decision.required,
		 (struct required_capability){ "path", place ? place : named,
					       .verdict = VERDICT_DENY, .why = decision.why });
	return decision;
}

/* A file in the home, such as .npmrc, can decide what an approved step of set-up runs. */
static struct decision evaluate_write(struct arena *arena, const struct run_spec *run,
				      const char *place)
{
	struct decision decision = { VERDICT_ALLOW, .why = "" };
	if (run->setup && run->policy->commands.fallback == VERDICT_ASK)
		decision_add(arena, &decision,
			     (struct required_capability){
				     "write", place, .verdict = VERDICT_ASK,
				     .why = "in set-up, writing a file needs approval too" });
	return decision;
}

/* Fills in the step's place, decision and spawn from the sandbox's files as they are now. */
static void rule_on(struct sandbox *sandbox, struct request *request, struct step *step)
{
	struct arena *arena = &request->arena;
	const struct policy *policy = sandbox->spec->policy;
	const struct inside *inside = &sandbox->gateway.inside;
	const string_list *words = words_of(request);
	const char *named = is_command(request) ? request->order.cwd : words->at[0];
	uint32_t task = request->order.kind;
	if (text_equal(named, "~") || text_starts(named, "~/"))
		named = arena_printf(arena, SANDBOX_HOME "%s", named + 1);
	step->place = *named ? inside_resolve(arena, inside, policy->workspace.at, named)
			     : policy->workspace.at;
	step->spawn = (struct spawn){ .operation = task, .cwd = step->place };
	if (!step->place || !is_in_scope(arena, sandbox, step->place)) {
		step->decision = deny_place(arena, named, step->place);
	} else if (!is_command(request)) {
		vec_push(arena, &step->spawn.argv, step->place);
		if (words->len > 1)
			vec_push(arena, &step->spawn.argv, words->at[1]);
		step->decision = task == OPERATION_READ || task == OPERATION_PACK
					 ? evaluate_read(arena, policy, inside, step->place)
				 : task == OPERATION_LIST
					 ? (struct decision){ VERDICT_ALLOW, .why = "" }
					 : evaluate_write(arena, sandbox->spec, step->place);
	} else {
		step->spawn.argv = *words;
		vec_each(variable, &sandbox->spawn.env)
			vec_push(arena, &step->spawn.env, *variable);
		set_variable(arena, &step->spawn.env, arena_printf(arena, "PWD=%s", step->place));
		vec_each(variable, &request->order.env)
			set_variable(arena, &step->spawn.env, *variable);
		step->decision = evaluate_command(
			arena, policy, inside,
			&(struct command_line){ *words, step->place, step->spawn.env,
						request->order.env, true });
		step->spawn.program = step->decision.program;
	}
}

static json_t *describe_step(const struct request *request)
{
	const struct step *step = &request->step;
	const string_list *words = words_of(request);
	json_t *fields = json_pack("{sI}", "request", request->number), *names = json_array();
	vec_each(variable, &request->order.env) {
		auto_free char *name = must_have(strndup(*variable, strcspn(*variable, "=")));
		json_push(names, json_text(name));
	}
	if (is_command(request)) {
		json_put(fields, "step", json_integer((json_int_t)request->step_index + 1));
		json_put(fields, "argv", json_texts(words->at, words->len));
		json_put(fields, "program", json_text(step->decision.program));
		json_put(fields, "cwd", json_text(step->place));
		json_put(fields, "env", json_incref(names));
	} else {
		json_put(fields, "operation", json_text(operation_names[request->order.kind]));
		json_put(fields, "path", json_text(step->place ? step->place : words->at[0]));
	}
	json_decref(names);
	json_put(fields, "caller", json_integer(request->who.pid));
	return fields;
}

static void deny(struct sandbox *sandbox, struct request *request, const char *why)
{
	record_exec_denial(sandbox, describe_step(request), &request->step.decision, why,
			   &request->result);
	request_conclude(request, OUTCOME_DENIED, arena_printf(&request->arena, "denied: %s", why));
	request_answer(sandbox, request);
}

static void deny_unspent(struct sandbox *sandbox, struct request *request, const char *refusal)
{
	ledger_release(&sandbox->gateway.ledger, &request->step.decision);
	deny(sandbox, request,
	     arena_printf(&request->arena, "%s (%s)", refusal, request->step.decision.why));
}

static void on_settled(struct sandbox *sandbox, void *owner, const char *refusal)
{
	struct request *request = owner;
	channel_post(&request->caller, &(struct frame){ CONTROL_ANSWERED });
	if (refusal)
		deny_unspent(sandbox, request, refusal);
	else
		request_start_step(sandbox, request);
}

static void ask(struct sandbox *sandbox, struct request *request)
{
	struct step *step = &request->step;
	struct error err;
	auto_buf struct buf line = { 0 };
	step->fingerprint =
		decision_fingerprint(&request->arena, &sandbox->gateway.inside, &step->decision);
	json_t *details =
		is_command(request)
			? approval_details(words_of(request), step->place, &request->order.env)
			: json_pack("{sssosb}", "operation", operation_names[request->order.kind],
				    "path", json_text(step->place), "stdin", false);
	json_put(details, "stdin", json_boolean(request->order.has_input));
	json_put(details, "request", json_integer(request->number));
	const json_t *shown = approvals_ask(
		sandbox, (struct question){ &step->decision, details, on_settled, request }, &err);
	if (!shown) {
		deny_unspent(sandbox, request, err.text);
		return;
	}
	request->state = REQUEST_ASKING;
	json_add_line(&line, shown);
	channel_post(&request->caller, &(struct frame){ CONTROL_WAITING, 1, slice_of(&line) });
}

void request_begin_step(struct sandbox *sandbox, struct request *request)
{
	struct step *step = &request->step;
	*step = (struct step){ 0 };
	rule_on(sandbox, request, step);
	if (step->decision.verdict != VERDICT_DENY)
		ledger_reserve(sandbox->arena, &sandbox->gateway.ledger, sandbox->spec->policy,
			       &request->arena, &step->decision);
	if (step->decision.verdict == VERDICT_DENY)
		deny(sandbox, request, step->decision.why);
	else if (step->decision.verdict == VERDICT_ASK)
		ask(sandbox, request);
	else
		request_start_step(sandbox, request);
}

static bool is_as_shown(struct sandbox *sandbox, struct request *request)
{
	struct step now = { 0 };
	rule_on(sandbox, request, &now);
	return now.decision.verdict != VERDICT_DENY && text_equal(now.place, request->step.place) &&
	       text_equal(decision_fingerprint(&request->arena, &sandbox->gateway.inside,
					       &now.decision),
			  request->step.fingerprint);
}

static int send_step(struct sandbox *sandbox, struct request *request, struct error *err)
{
	struct gateway *gateway = &sandbox->gateway;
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
	request->step.stream = request->pipes.stream = frame.stream;
	channel_post(&sandbox->boundary.channel, &frame);
	if (request->is_paused && is_command(request))
		signal_step(sandbox, request, SIGSTOP);
	if (!request->order.has_input)
		pipes_end_input(sandbox, request);
	channel_flush(&sandbox->boundary.channel, err);
	return 0;
}

static int prepare_step(struct sandbox *sandbox, struct request *request, struct error *err)
{
	struct refresh_report report = { .defers_news = request_only_looks(request) };
	if (sandbox->gateway.is_ending || sandbox->concluded || sandbox->runtime_error)
		return fail(err, "the sandbox is ending, so nothing more starts");
	if (request->step_index == 0 && pipes_open(sandbox, request, err) < 0)
		return -1;
	int status = refresh_before(sandbox, gateway_is_idle(&sandbox->gateway), &request->arena,
				    &report, err);
	request_keep_news(request, &report);
	if (status < 0)
		return -1;
	json_t *fields = describe_step(request);
	json_put(fields, "demands", decision_required_to_json(&request->step.decision));
	json_put(fields, "approved", json_boolean(request->step.fingerprint));
	json_put(fields, "timeout",
		 json_text(format_duration(time_allowed(sandbox, request)).text));
	if (!sandbox_record(sandbox, is_command(request) ? "exec.start" : "file.start", fields))
		return fail(err, "the audit log cannot take another record, so nothing was run");
	return 0;
}

void request_start_step(struct sandbox *sandbox, struct request *request)
{
	struct step *step = &request->step;
	struct error err;
	request->state = REQUEST_QUEUED;
	if (sandbox->gateway.holder)
		return;
	if (step->fingerprint && !is_as_shown(sandbox, request)) {
		deny_unspent(
			sandbox, request,
			"its program, folder or script changed after it was shown for approval");
		return;
	}
	if (prepare_step(sandbox, request, &err) < 0) {
		ledger_release(&sandbox->gateway.ledger, &step->decision);
		request_conclude(request, OUTCOME_REFUSED, err.text);
		request_answer(sandbox, request);
		return;
	}
	request->state = REQUEST_RUNNING;
	sandbox->gateway.running++;
	step->started_at = steady_clock_ms();
	step->deadline = step->started_at + (int64_t)time_allowed(sandbox, request);
	/* A second search inside could find a program that was not ruled on. */
	if (is_command(request) && !step->spawn.program && !strchr(step->spawn.argv.at[0], '/')) {
		request_handle_init(sandbox, request, MESSAGE_NOT_STARTED,
				    &(struct message){ { ENOENT, SPAWN_EXECUTE } }, &err);
	} else if (send_step(sandbox, request, &err) < 0) {
		request_conclude(request, OUTCOME_ERROR, err.text);
		request_end_step(sandbox, request);
	}
}
