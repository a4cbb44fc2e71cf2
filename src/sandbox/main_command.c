/* The one command of a `run`, which obeys the operator's own rules and no built-in ones. */
#include "base/units.h"
#include "rules/evaluate.h"
#include "sandbox/sandbox.h"

int main_command_send(struct sandbox *sandbox, struct error *err)
{
	struct streams *streams = &sandbox->streams;
	auto_buf struct buf payload = { 0 };
	spawn_encode(&sandbox->spawn, &payload);
	if (payload.len > FRAME_LIMIT_INWARD)
		return fail(err, "the command and its environment are over %s",
			    format_size(FRAME_LIMIT_INWARD).text);
	console_take(&streams->console);
	if (relay_start(streams->relay, err) < 0)
		return -1;
	struct frame frame = { MESSAGE_SPAWN, MAIN_COMMAND, slice_of(&payload), .fd_count = 3 };
	for (int fd = 0; fd < 3; fd++)
		frame.fds[fd] = take_fd(&streams->inner[fd]);
	sandbox->context.may_have_run = true;
	sandbox->context.processes = 1;
	sandbox->admission.approvals.is_terminal_taken =
		streams->console.terminal_fds || isatty(STDIN_FILENO);
	sandbox->admission.approvals.has_dialog = streams->console.interactive;
	channel_post(&sandbox->boundary.channel, &frame);
	/* If the sandbox has failed, its own reason comes by another way. */
	channel_flush(&sandbox->boundary.channel, err);
	return 0;
}

static struct decision evaluate(void *owner)
{
	struct sandbox *sandbox = owner;
	const struct spawn *spawn = &sandbox->spawn;
	return evaluate_command(
		sandbox->context.arena, sandbox->context.policy, &sandbox->workspace.inside,
		&(struct command_line){
			.argv = spawn->argv, .cwd = spawn->cwd, .env = spawn->env });
}

static json_t *question(void *owner)
{
	const struct spawn *spawn = &((struct sandbox *)owner)->spawn;
	return approval_details(&spawn->argv, spawn->cwd, &(string_list){ 0 });
}

void main_command_begin(struct sandbox *sandbox)
{
	struct error err;
	if (main_command_send(sandbox, &err) < 0)
		context_conclude(&sandbox->context, OUTCOME_REFUSED, err.text);
	else
		sandbox->context.phase = PHASE_RUNNING;
}

static void start(void *owner)
{
	struct sandbox *sandbox = owner;
	sandbox->spawn.program = sandbox->main_command.decision.program;
	main_command_begin(sandbox);
}

static void refuse(void *owner, enum refusal refusal, const char *reason)
{
	struct sandbox *sandbox = owner;
	struct action *action = &sandbox->main_command;
	const struct spawn *spawn = &sandbox->spawn;
	reason = action_explain(action, refusal, reason);
	admission_record_denial(action,
				json_pack("{sososo}", "argv",
					  json_texts(spawn->argv.at, spawn->argv.len), "program",
					  json_text(action->decision.program), "cwd",
					  json_text(spawn->cwd)),
				reason, NULL);
	context_conclude(&sandbox->context, OUTCOME_DENIED,
			 arena_printf(action->arena, "denied: %s", reason));
}

/* run.start is its record. */
static const struct action_type main_command_type = {
	.last_phase = PHASE_ADMITTING,
	.reads_files = true,
	.evaluate = evaluate,
	.question = question,
	.start = start,
	.refuse = refuse,
};

void main_command_admit(struct sandbox *sandbox)
{
	sandbox->main_command = (struct action){ .type = &main_command_type,
						 .owner = sandbox,
						 .arena = sandbox->context.arena };
	admission_submit(&sandbox->admission, &sandbox->main_command);
}
