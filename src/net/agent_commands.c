/* An agent's own shell commands: it asks, the gateway rules, and the agent runs them itself. */
#include "base/text.h"
#include "control/request.h"

struct agent_command {
	struct agent_command *next;
	struct arena arena;
	uint32_t call;
	const char *tool_use;
	struct command_line request;
	struct decision decision;
	const char *fingerprint;
};

static struct decision rule_on(struct sandbox *sandbox, struct agent_command *command)
{
	sandbox->is_sync_fresh = false;
	return evaluate_command(&command->arena, sandbox->spec->policy, &sandbox->gateway.inside,
				&command->request);
}

static void forget(struct sandbox *sandbox, struct agent_command *command)
{
	struct agent_command **place = &sandbox->broker.commands;
	while (*place != command)
		place = &(*place)->next;
	*place = command->next;
	arena_free(&command->arena);
	free(command);
}

static void answer(struct sandbox *sandbox, struct agent_command *command, const char *refusal)
{
	const struct command_line *request = &command->request;
	json_t *fields =
		json_pack("{sososo}", "argv", json_texts(request->argv.at, request->argv.len),
			  "cwd", json_text(request->cwd), "tool_use", json_text(command->tool_use));
	if (refusal) {
		if (command->decision.verdict != VERDICT_DENY)
			ledger_release(&sandbox->gateway.ledger, &command->decision);
		record_exec_denial(sandbox, fields, &command->decision, refusal, NULL);
	} else {
		json_put(fields, "demands", decision_required_to_json(&command->decision));
		json_put(fields, "approved",
			 json_boolean(command->decision.verdict == VERDICT_ASK));
		refusal = sandbox_record(sandbox, "exec.start", fields)
				  ? NULL
				  : "the audit log cannot take another record";
	}
	if (!refusal)
		json_put(sandbox->spec->observer->permitted,
			 redact_text(&command->arena, sandbox->spec->redactor, command->tool_use),
			 json_true());
	if (sandbox->broker.channel.fd >= 0)
		broker_post(
			&sandbox->broker.channel, BROKER_VERDICT, command->call,
			refusal ? json_pack("{siso}", "status", 403, "reason", json_text(refusal))
				: json_object(),
			-1);
	forget(sandbox, command);
}

static void on_settled(struct sandbox *sandbox, void *owner, const char *refusal)
{
	struct agent_command *command = owner;
	struct decision now = refusal ? command->decision : rule_on(sandbox, command);
	if (!refusal &&
	    !text_equal(decision_fingerprint(&command->arena, &sandbox->gateway.inside, &now),
			command->fingerprint))
		refusal = "its program or script changed after it was shown for approval";
	answer(sandbox, command,
	       refusal ? arena_printf(&command->arena, "%s; it was asked because %s", refusal,
				      command->decision.why)
		       : NULL);
}

static void withdraw(struct sandbox *sandbox, struct agent_command *command, const char *why)
{
	approvals_withdraw(sandbox, command);
	answer(sandbox, command, why);
}

static void ask(struct sandbox *sandbox, struct agent_command *command)
{
	struct error err;
	command->fingerprint =
		decision_fingerprint(&command->arena, &sandbox->gateway.inside, &command->decision);
	json_t *details =
		approval_details(&command->request.argv, command->request.cwd, &(string_list){ 0 });
	if (!approvals_ask(sandbox,
			   (struct question){ &command->decision, details, on_settled, command },
			   &err))
		on_settled(sandbox, command, err.text);
}

void agent_command_handle(struct sandbox *sandbox, uint32_t call, const json_t *message)
{
	if (json_is_true(json_object_get(message, "withdrawn"))) {
		struct agent_command *waiting = sandbox->broker.commands;
		while (waiting && waiting->call != call)
			waiting = waiting->next;
		if (waiting)
			withdraw(sandbox, waiting, "its caller hung up");
		return;
	}
	struct agent_command *command = must_have(malloc(sizeof *command));
	*command = (struct agent_command){ sandbox->broker.commands, .call = call,
					   .request = { .env = sandbox->spawn.env,
							.is_gateway = true } };
	struct arena *arena = &command->arena;
	sandbox->broker.commands = command;
	command->tool_use = arena_printf(arena, "%.200s", json_get_text(message, "tool_use"));
	vec_push(arena, &command->request.argv, "bash");
	vec_push(arena, &command->request.argv, "-c");
	vec_push(arena, &command->request.argv,
		 arena_strdup(arena, json_get_text(message, "command")));
	const char *cwd =
		sandbox->concluded || sandbox->network.finishing
			? NULL
			: inside_resolve(arena, &sandbox->gateway.inside, sandbox->spawn.cwd,
					 json_get_text(message, "cwd"));
	command->request.cwd = cwd ? cwd : "";
	command->decision =
		cwd ? rule_on(sandbox, command)
		    : (struct decision){ VERDICT_DENY, .why = "the sandbox is ending, or the "
							      "command's folder cannot be found" };
	ledger_reserve(sandbox->arena, &sandbox->gateway.ledger, sandbox->spec->policy, arena,
		       &command->decision);
	if (command->decision.verdict == VERDICT_ASK)
		ask(sandbox, command);
	else
		answer(sandbox, command,
		       command->decision.verdict == VERDICT_DENY ? command->decision.why : NULL);
}

void agent_commands_finish(struct sandbox *sandbox)
{
	while (sandbox->broker.commands)
		withdraw(sandbox, sandbox->broker.commands, "the sandbox ended first");
}
