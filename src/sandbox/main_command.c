/* The one command of a `run`, which obeys the operator's own rules and no built-in ones. */
#include "base/text.h"
#include "base/units.h"
#include "control/request.h"

int main_command_send(struct sandbox *sandbox, struct error *err)
{
	auto_buf struct buf payload = { 0 };
	spawn_encode(&sandbox->spawn, &payload);
	if (payload.len > FRAME_LIMIT_INWARD)
		return fail(err, "the command and its environment are over %s",
			    format_size(FRAME_LIMIT_INWARD).text);
	console_take(&sandbox->console);
	if (relay_start(sandbox->relay, err) < 0)
		return -1;
	struct frame frame = { MESSAGE_SPAWN, MAIN_COMMAND, slice_of(&payload), { 0 }, 3 };
	for (int fd = 0; fd < 3; fd++)
		frame.fds[fd] = take_fd(&sandbox->stdio[fd]);
	sandbox->command_sent = true;
	channel_post(&sandbox->boundary.channel, &frame);
	/* If the sandbox has failed, its own reason comes by another way. */
	channel_flush(&sandbox->boundary.channel, err);
	return 0;
}

struct admission {
	struct decision decision;
	const char *fingerprint;
};

static struct decision rule_on(struct sandbox *sandbox)
{
	const struct spawn *spawn = &sandbox->spawn;
	return evaluate_command(sandbox->arena, sandbox->spec->policy, &sandbox->gateway.inside,
				&(struct command_line){ spawn->argv, spawn->cwd, spawn->env });
}

static void deny(struct sandbox *sandbox, const struct decision *decision, const char *refusal)
{
	const struct spawn *spawn = &sandbox->spawn;
	const char *why = refusal ? arena_printf(sandbox->arena, "%s (%s)", refusal, decision->why)
				  : decision->why;
	record_exec_denial(sandbox,
			   json_pack("{sososo}", "argv",
				     json_texts(spawn->argv.at, spawn->argv.len), "program",
				     json_text(decision->program), "cwd", json_text(spawn->cwd)),
			   decision, why, NULL);
	sandbox_conclude(sandbox, OUTCOME_DENIED, arena_printf(sandbox->arena, "denied: %s", why));
}

static void start(struct sandbox *sandbox, const struct decision *decision)
{
	struct error err;
	sandbox->spawn.program = decision->program;
	if (main_command_send(sandbox, &err) < 0)
		sandbox_conclude(sandbox, OUTCOME_REFUSED, err.text);
}

static void on_settled(struct sandbox *sandbox, void *owner, const char *refusal)
{
	const struct admission *admission = owner;
	struct decision now = refusal ? admission->decision : rule_on(sandbox);
	if (!refusal &&
	    !text_equal(decision_fingerprint(sandbox->arena, &sandbox->gateway.inside, &now),
			admission->fingerprint))
		refusal = "its program or script changed after it was shown for approval";
	if (refusal)
		deny(sandbox, &admission->decision, refusal);
	else
		start(sandbox, &admission->decision);
}

void main_command_admit(struct sandbox *sandbox)
{
	struct admission *admission = arena_alloc(sandbox->arena, sizeof *admission);
	struct decision *decision = &admission->decision;
	struct error err;
	*decision = rule_on(sandbox);
	if (decision->verdict != VERDICT_DENY)
		ledger_reserve(sandbox->arena, &sandbox->gateway.ledger, sandbox->spec->policy,
			       sandbox->arena, decision);
	if (decision->verdict == VERDICT_ALLOW) {
		start(sandbox, decision);
		return;
	}
	if (decision->verdict == VERDICT_DENY) {
		deny(sandbox, decision, NULL);
		return;
	}
	admission->fingerprint =
		decision_fingerprint(sandbox->arena, &sandbox->gateway.inside, decision);
	json_t *details =
		approval_details(&sandbox->spawn.argv, sandbox->spawn.cwd, &(string_list){ 0 });
	if (!approvals_ask(sandbox, (struct question){ decision, details, on_settled, admission },
			   &err))
		deny(sandbox, decision, err.text);
}
