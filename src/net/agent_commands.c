#include "net/agent_commands.h"

#include "rules/evaluate.h"
#include "wire/broker.h"

struct agent_command {
	struct agent_command *next;
	struct arena arena;
	struct agent_commands *all;
	uint32_t id;
	const char *tool_use, *named_cwd;
	struct command_line line;
	struct action action;
};

static struct decision evaluate(void *owner)
{
	struct agent_command *command = owner;
	const struct admission *admission = command->all->admission;
	const char *cwd = context_is_over(admission->context)
				  ? NULL
				  : inside_resolve(&command->arena, admission->inside,
						   command->all->agent->cwd, command->named_cwd);
	if (!cwd)
		return (struct decision){
			VERDICT_DENY,
			.why = "the sandbox is ending, or the command's folder cannot be found"
		};
	command->line.cwd = cwd;
	command->action.place = cwd;
	return evaluate_command(&command->arena, admission->context->policy, admission->inside,
				&command->line);
}

static json_t *question(void *owner)
{
	const struct agent_command *command = owner;
	return approval_details(&command->line.argv, command->line.cwd, &(string_list){ 0 });
}

static json_t *describe(const struct agent_command *command)
{
	const struct command_line *line = &command->line;
	return json_pack("{sososo}", "argv", json_texts(line->argv.at, line->argv.len), "cwd",
			 json_text(line->cwd), "tool_use", json_text(command->tool_use));
}

static json_t *describe_start(void *owner, const char **event)
{
	const struct agent_command *command = owner;
	json_t *fields = describe(command);
	json_put(fields, "demands", decision_required_to_json(&command->action.decision));
	json_put(fields, "approved", json_boolean(command->action.fingerprint));
	*event = "exec.start";
	return fields;
}

/* Takes over verdict. */
static void answer(struct agent_command *command, json_t *verdict)
{
	struct agent_command **link = &command->all->waiting;
	while (*link != command)
		link = &(*link)->next;
	*link = command->next;
	if (command->all->channel->fd >= 0)
		broker_post(command->all->channel, BROKER_VERDICT, command->id, verdict, -1);
	else
		json_decref(verdict);
	arena_free(&command->arena);
	free(command);
}

static void permit(void *owner)
{
	struct agent_command *command = owner;
	const struct redactor *redactor = command->all->admission->context->redactor;
	json_put(command->all->permitted, redact_text(&command->arena, redactor, command->tool_use),
		 json_true());
	answer(command, json_object());
}

static void refuse(void *owner, enum refusal refusal, const char *reason)
{
	struct agent_command *command = owner;
	reason = action_explain(&command->action, refusal, reason);
	if (refusal != REFUSAL_UNRECORDED)
		admission_record_denial(&command->action, describe(command), reason, NULL);
	answer(command, json_pack("{siso}", "status", 403, "reason", json_text(reason)));
}

static const struct action_type agent_command_type = {
	.last_phase = PHASE_STOPPING,
	.reads_files = true,
	.evaluate = evaluate,
	.question = question,
	.describe = describe_start,
	.start = permit,
	.refuse = refuse,
};

void agent_commands_handle(struct agent_commands *commands, uint32_t id, const json_t *message)
{
	struct agent_command *command = commands->waiting;
	if (json_get_bool(message, "withdrawn")) {
		while (command && command->id != id)
			command = command->next;
		if (command)
			admission_withdraw(&command->action, "its caller hung up");
		return;
	}
	command = must_have(malloc(sizeof *command));
	struct arena *arena = &command->arena;
	*command = (struct agent_command){
		.next = commands->waiting,
		.all = commands,
		.id = id,
		.line = { .cwd = "", .env = commands->agent->env, .is_gateway = true },
		.action = { .type = &agent_command_type, .owner = command, .arena = arena }
	};
	commands->waiting = command;
	command->tool_use = arena_printf(arena, "%.200s", json_get_text(message, "tool_use"));
	command->named_cwd = arena_strdup(arena, json_get_text(message, "cwd"));
	vec_push(arena, &command->line.argv, "bash");
	vec_push(arena, &command->line.argv, "-c");
	vec_push(arena, &command->line.argv,
		 arena_strdup(arena, json_get_text(message, "command")));
	admission_submit(commands->admission, &command->action);
}
