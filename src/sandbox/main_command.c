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
	struct ruling ruling;
	const char *fingerprint;
};

static struct ruling rule_on(struct sandbox *sandbox)
{
	const struct spawn *spawn = &sandbox->spawn;
	return judge_command(sandbox->arena, sandbox->request->policy, &sandbox->gateway.inside,
			     &(struct command_request){ spawn->argv, spawn->cwd, spawn->env });
}

static void deny(struct sandbox *sandbox, const struct ruling *ruling, const char *refusal)
{
	const struct spawn *spawn = &sandbox->spawn;
	const char *why = refusal ? arena_printf(sandbox->arena, "%s (%s)", refusal, ruling->why)
				  : ruling->why;
	record_exec_denial(sandbox,
			   json_pack("{sososo}", "argv",
				     json_texts(spawn->argv.at, spawn->argv.len), "program",
				     json_text(ruling->program), "cwd", json_text(spawn->cwd)),
			   ruling, why, NULL);
	sandbox_conclude(sandbox, OUTCOME_DENIED, arena_printf(sandbox->arena, "denied: %s", why));
}

static void start(struct sandbox *sandbox, const struct ruling *ruling)
{
	struct error err;
	sandbox->spawn.program = ruling->program;
	if (main_command_send(sandbox, &err) < 0)
		sandbox_conclude(sandbox, OUTCOME_REFUSED, err.text);
}

static void on_settled(struct sandbox *sandbox, void *owner, const char *refusal)
{
	const struct admission *admission = owner;
	struct ruling now = refusal ? admission->ruling : rule_on(sandbox);
	if (!refusal &&
	    !text_equal(ruling_fingerprint(sandbox->arena, &sandbox->gateway.inside, &now),
			admission->fingerprint))
		refusal = "its program or script changed after it was shown for approval";
	if (refusal)
		deny(sandbox, &admission->ruling, refusal);
	else
		start(sandbox, &admission->ruling);
}

void main_command_admit(struct sandbox *sandbox)
{
	struct admission *admission = arena_alloc(sandbox->arena, sizeof *admission);
	struct ruling *ruling = &admission->ruling;
	struct error err;
	*ruling = rule_on(sandbox);
	if (ruling->verdict != VERDICT_DENY)
		ledger_reserve(sandbox->arena, &sandbox->gateway.ledger, sandbox->request->policy,
			       sandbox->arena, ruling);
	if (ruling->verdict == VERDICT_ALLOW) {
		start(sandbox, ruling);
		return;
	}
	if (ruling->verdict == VERDICT_DENY) {
		deny(sandbox, ruling, NULL);
		return;
	}
	admission->fingerprint =
		ruling_fingerprint(sandbox->arena, &sandbox->gateway.inside, ruling);
	json_t *details =
		approval_details(&sandbox->spawn.argv, sandbox->spawn.cwd, &(string_list){ 0 });
	if (!approvals_ask(sandbox, (struct question){ ruling, details, on_settled, admission },
			   &err))
		deny(sandbox, ruling, err.text);
}
