#include "admission/admission.h"

#include "base/text.h"
#include "rules/evaluate.h"
#include "wire/control.h"

void admission_init(struct admission *admission, struct context *context, struct inside *inside,
		    struct scheduler *scheduler)
{
	*admission = (struct admission){ .context = context,
					 .inside = inside,
					 .scheduler = scheduler,
					 .approvals = { .context = context, .prompt = NO_PROMPT },
					 .alerts.context = context };
}

void admission_refund(struct action *action)
{
	if (action->is_charged)
		ledger_release(&action->admission->ledger, &action->decision);
	action->is_charged = false;
}

/* The owner may free the action in `refuse` and in `start`, so nothing may follow them. */
static void refuse(struct action *action, enum refusal refusal, const char *reason)
{
	admission_refund(action);
	action->state = ACTION_SETTLED;
	action->type->refuse(action->owner, refusal, reason);
}

static bool is_too_late(const struct action *action)
{
	const struct context *context = action->admission->context;
	/* A failed runtime only brings on PHASE_ENDING, so what may start then still may. */
	enum phase phase = context->runtime_error && context->phase < PHASE_ENDING ? PHASE_ENDING
										   : context->phase;
	return phase > action->type->last_phase || context_is_concluded(context);
}

static void record_and_start(struct action *action)
{
	const struct action_type *type = action->type;
	const char *event = NULL;
	struct error err;
	if (is_too_late(action)) {
		refuse(action, REFUSAL_ENDING, "the sandbox is ending");
		return;
	}
	if (type->prepare && type->prepare(action->owner, &err) < 0) {
		refuse(action, REFUSAL_FAILED, err.text);
		return;
	}
	json_t *fields = type->describe ? type->describe(action->owner, &event) : NULL;
	if (fields && !context_record(action->admission->context, event, fields)) {
		refuse(action, REFUSAL_UNRECORDED, UNRECORDED);
		return;
	}
	action->state = ACTION_SETTLED;
	type->start(action->owner);
}

static const char *fingerprint_of(const struct action *action, const struct decision *decision)
{
	return arena_printf(
		action->arena, "%s %s",
		decision_fingerprint(action->arena, action->admission->inside, decision),
		action->place ? action->place : "");
}

static void evaluate(struct action *action, void (*work)(void *action), void (*done)(void *action))
{
	struct scheduler at_once = { 0 };
	action->state = ACTION_EVALUATING;
	action->evaluation = (struct coroutine){ .work = work, .done = done, .user = action };
	coroutine_start(action->type->reads_files ? action->admission->scheduler : &at_once,
			&action->evaluation);
}

/* During the wait a grant may have run out, or the workload may have changed a script. */
static void evaluate_again(void *user)
{
	struct action *action = user;
	struct decision now = action->type->evaluate(action->owner);
	bool holds = now.verdict != VERDICT_DENY &&
		     text_equal(fingerprint_of(action, &now), action->fingerprint);
	/* Its host may have been granted meanwhile. */
	if (holds || action->reason || (now.verdict == VERDICT_ALLOW && !action->type->reads_files))
		return;
	action->refusal = action->type->reads_files ? REFUSAL_APPROVAL : REFUSAL_POLICY;
	action->reason =
		action->type->reads_files
			? "its program, folder or script changed after it was shown for approval"
			: now.why;
}

static void after_second_evaluation(void *user)
{
	struct action *action = user;
	if (action->reason)
		refuse(action, action->refusal, action->reason);
	else
		record_and_start(action);
}

static void have_turn(struct action *action)
{
	if (action->fingerprint && !is_too_late(action))
		evaluate(action, evaluate_again, after_second_evaluation);
	else
		record_and_start(action);
}

/* Its place in the queue, or else the queue's end. */
static struct action **link_to(const struct action *action)
{
	struct action **link = &action->admission->queue;
	while (*link && *link != action)
		link = &(*link)->next;
	return link;
}

static bool must_wait(const struct action *action)
{
	if (!action->type->take_turn || is_too_late(action))
		return false;
	for (const struct action *other = action->admission->queue; other && other != action;
	     other = other->next)
		if (other->type == action->type)
			return true;
	return !action->type->take_turn(action->owner);
}

static void await_turn(struct action *action)
{
	if (!must_wait(action)) {
		have_turn(action);
		return;
	}
	action->state = ACTION_QUEUED;
	action->next = NULL;
	*link_to(action) = action;
}

static void serve_queue(struct admission *admission)
{
	for (struct action *action = admission->queue; action;) {
		if (must_wait(action)) {
			action = action->next;
			continue;
		}
		*link_to(action) = action->next;
		have_turn(action);
		/* Its owner may have changed the queue. */
		action = admission->queue;
	}
}

static void take_answer(void *user, const char *denial)
{
	struct action *action = user;
	if (action->type->asked)
		action->type->asked(action->owner, NULL);
	if (denial)
		refuse(action, REFUSAL_APPROVAL, denial);
	else
		await_turn(action);
}

static void ask(struct action *action)
{
	struct admission *admission = action->admission;
	auto_buf struct buf line = { 0 };
	struct error err;
	if (approvals_cover(&admission->approvals, &action->decision)) {
		await_turn(action);
		return;
	}
	json_auto_t *details =
		action->type->question ? action->type->question(action->owner) : json_object();
	const json_t *approval = approvals_ask(
		&admission->approvals,
		&(struct question){ &action->decision, details, take_answer, action }, &err);
	if (!approval) {
		refuse(action, REFUSAL_APPROVAL, err.text);
		return;
	}
	action->state = ACTION_ASKING;
	if (action->type->asked) {
		action->type->asked(action->owner, approval);
		return;
	}
	json_add_line(&line, approval);
	for (struct caller *caller = admission->callers; caller; caller = caller->next)
		channel_post(caller->channel,
			     &(struct frame){ CONTROL_WAITING, 0, slice_of(&line) });
}

static void evaluate_first(void *user)
{
	struct action *action = user;
	action->decision = action->type->evaluate(action->owner);
	if (action->decision.fills_scratch)
		action->admission->inside->is_scratch_filled = true;
	if (action->decision.verdict == VERDICT_ASK)
		action->fingerprint = fingerprint_of(action, &action->decision);
}

static void after_first_evaluation(void *user)
{
	struct action *action = user;
	struct decision *decision = &action->decision;
	const struct context *context = action->admission->context;
	if (action->reason) {
		refuse(action, action->refusal, action->reason);
		return;
	}
	ledger_reserve(context->arena, &action->admission->ledger, context->policy, action->arena,
		       decision);
	action->is_charged = decision->verdict != VERDICT_DENY;
	if (decision->verdict == VERDICT_DENY)
		refuse(action, REFUSAL_POLICY, decision->why);
	else if (decision->verdict == VERDICT_ASK)
		ask(action);
	else
		await_turn(action);
}

void admission_submit(struct admission *admission, struct action *action)
{
	*action = (struct action){ .type = action->type,
				   .owner = action->owner,
				   .arena = action->arena,
				   .admission = admission };
	evaluate(action, evaluate_first, after_first_evaluation);
}

void admission_withdraw(struct action *action, const char *reason)
{
	if (action->state == ACTION_EVALUATING) {
		action->refusal = REFUSAL_WITHDRAWN;
		action->reason = reason;
		return;
	}
	if (action->state == ACTION_ASKING)
		approvals_withdraw(&action->admission->approvals, action);
	if (action->state == ACTION_QUEUED)
		*link_to(action) = action->next;
	if (action->state != ACTION_SETTLED)
		refuse(action, REFUSAL_WITHDRAWN, reason);
}

void admission_tick(struct admission *admission, struct loop *loop)
{
	approvals_tick(&admission->approvals, loop);
	serve_queue(admission);
}

void admission_watch(struct admission *admission, struct loop *loop)
{
	approvals_watch(&admission->approvals, loop);
	/* At the end they are waited for, and nothing tells when one is done. */
	if (admission->alerts.is_awaited)
		loop_wake_in(loop, ALERTS_PERIOD_MS);
}

void admission_close(struct admission *admission)
{
	approvals_close(&admission->approvals);
	serve_queue(admission);
}

const char *action_explain(const struct action *action, enum refusal refusal, const char *reason)
{
	return refusal == REFUSAL_APPROVAL
		       ? arena_printf(action->arena, "%s (%s)", reason, action->decision.why)
		       : reason;
}

void admission_add_caller(struct admission *admission, struct caller *caller)
{
	caller->next = admission->callers;
	admission->callers = caller;
}

void admission_remove_caller(struct admission *admission, const struct caller *caller)
{
	struct caller **link = &admission->callers;
	while (*link != caller)
		link = &(*link)->next;
	*link = caller->next;
}

void admission_record_denial(struct action *action, json_t *fields, const char *reason,
			     struct caller *caller)
{
	struct admission *admission = action->admission;
	const struct required_capability *first = action->decision.required.at;
	struct denied_action denied = { .capability =
						first ? first->capability : CAPABILITY_COMMAND,
					.target = first ? first->target : "",
					.how = "request" };
	json_put(fields, "capability", json_text(denied.capability));
	json_put(fields, "target", json_text(denied.target));
	json_put(fields, "demands", decision_required_to_json(&action->decision));
	json_put(fields, "reason", json_text(reason));
	context_record(admission->context, "exec.deny", fields);
	denials_count_action(admission->context->arena, &admission->denials, &denied);
	if (caller)
		denials_count_action(caller->arena, &caller->denials, &denied);
}
