/* What cordon-init may send, and when. It is hostile, and the first frame that fails ends the run.
 */
#include "base/interrupt.h"
#include "sandbox/sandbox.h"
#include "workspace/missing.h"

#define IN(phase) (1U << PHASE_##phase)

enum {
	WITH_COMMAND = IN(RUNNING) | IN(STOPPING),
	LAUNCHED = IN(ADMITTING) | WITH_COMMAND
};

typedef int frame_handler(struct sandbox *sandbox, struct frame *frame,
			  const struct message *message, struct error *err);

static int on_hello(struct sandbox *sandbox, struct frame *frame, const struct message *message,
		    struct error *err)
{
	sandbox->is_greeted = message->number[0] == WIRE_VERSION;
	return sandbox->is_greeted ? 0
				   : fail(err, "it is of another version; install cordon again");
}

static int on_not_started(struct sandbox *sandbox, struct frame *frame,
			  const struct message *message, struct error *err)
{
	struct context *context = &sandbox->context;
	int code = (int)(message->number[0] & 0xfff);
	enum spawn_step step = (enum spawn_step)message->number[1];
	bool by_exec = step == SPAWN_EXECUTE || step == SPAWN_FIND_INTERPRETER;
	if (sandbox->spec->is_gateway)
		return fail(err, "it has no main command");
	if (by_exec)
		context->result.exit_code = code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
	context_blame(context, by_exec ? OUTCOME_FAILED : OUTCOME_REFUSED, CAUSE_ENVIRONMENT,
		      explain_not_started(context->arena, &sandbox->workspace.plan, &sandbox->spawn,
					  code, step));
	context->phase = PHASE_ENDING;
	return 0;
}

static int on_suspended(struct sandbox *sandbox, struct frame *frame, const struct message *message,
			struct error *err)
{
	if (sandbox->streams.console.interactive && sandbox->context.phase == PHASE_RUNNING)
		signals_suspend(sandbox, true);
	return 0;
}

static int on_exited(struct sandbox *sandbox, struct frame *frame, const struct message *message,
		     struct error *err)
{
	struct context *context = &sandbox->context;
	if (sandbox->spec->is_gateway && context->phase != PHASE_STOPPING)
		return fail(err, "it told of the end of a command that it was not given");
	sandbox->is_scratch_full = message->number[1];
	result_take_status(&context->result, (int)(message->number[0] & 0xffff));
	if (sandbox->streams.relay && relay_saw_key(sandbox->streams.relay, context->result.signal))
		interrupt_note_typed(context->result.signal);
	context->phase = PHASE_ENDING;
	return 0;
}

static int on_input_read(struct sandbox *sandbox, struct frame *frame,
			 const struct message *message, struct error *err)
{
	if (sandbox->streams.relay)
		relay_note_read(sandbox->streams.relay, message->number[0]);
	return 0;
}

static int on_request(struct sandbox *sandbox, struct frame *frame, const struct message *message,
		      struct error *err)
{
	return gateway_handle(&sandbox->gateway, frame, message, err);
}

static int on_network(struct sandbox *sandbox, struct frame *frame, const struct message *message,
		      struct error *err)
{
	return network_handle(&sandbox->network, frame, message, err);
}

static const struct frame_rule {
	uint32_t type;
	unsigned phases;
	/* By the frame's stream: MAIN_COMMAND, or any other. NULL refuses it. */
	frame_handler *on_main, *on_other;
	size_t most_fds;
	bool needs_tunnel;
} rules[] = {
	{ MESSAGE_HELLO, IN(LAUNCHING) | LAUNCHED, on_hello },
	{ MESSAGE_NOT_STARTED, WITH_COMMAND, on_not_started, on_request },
	{ MESSAGE_SUSPENDED, LAUNCHED, on_suspended },
	{ MESSAGE_EXITED, WITH_COMMAND, on_exited, on_request },
	{ MESSAGE_GONE, WITH_COMMAND, NULL, on_request },
	{ MESSAGE_INPUT_READ, LAUNCHED, on_input_read, on_request, .needs_tunnel = true },
	{ MESSAGE_LOOKUP, LAUNCHED, on_network, on_network },
	{ MESSAGE_ATTEMPT, LAUNCHED, on_network, on_network },
	{ MESSAGE_ATTEMPTS_LOST, LAUNCHED, on_network, on_network },
	{ MESSAGE_PROXY, LAUNCHED, on_network, on_network, .most_fds = 1 },
	{ MESSAGE_CONNECTION, LAUNCHED, on_network, on_network, .most_fds = 1 },
	{ MESSAGE_DIALLED, LAUNCHED, on_network, on_network, .most_fds = 1 },
	{ MESSAGE_PORTS, LAUNCHED, on_network, on_network },
};

/* For the streams from FIRST_OWN_STREAM, which begin before any other command. */
static const struct frame_rule own_rules[] = {
	{ MESSAGE_STARTED, LAUNCHED, NULL, background_handle },
	{ MESSAGE_NOT_STARTED, LAUNCHED, NULL, background_handle },
	{ MESSAGE_EXITED, LAUNCHED, NULL, background_handle },
	{ MESSAGE_GONE, LAUNCHED, NULL, background_handle },
	{ MESSAGE_INPUT_READ, LAUNCHED, NULL, background_handle, .needs_tunnel = true },
};

static bool allows(const struct frame_rule *rule, const struct sandbox *sandbox,
		   const struct frame *frame)
{
	return rule->type == frame->type && rule->phases & 1U << sandbox->context.phase &&
	       frame->fd_count <= rule->most_fds &&
	       (!rule->needs_tunnel || sandbox->boundary.is_bridged);
}

static frame_handler *handler_of(const struct sandbox *sandbox, const struct frame *frame)
{
	/* The greeting comes first, and once. */
	if (sandbox->is_greeted == (frame->type == MESSAGE_HELLO))
		return NULL;
	array_each(rule, own_rules)
		if (frame->stream >= FIRST_OWN_STREAM && allows(rule, sandbox, frame))
			return rule->on_other;
	array_each(rule, rules)
		if (allows(rule, sandbox, frame))
			return frame->stream == MAIN_COMMAND ? rule->on_main : rule->on_other;
	return NULL;
}

static int handle_frame(void *user, struct frame *frame, struct error *err)
{
	struct sandbox *sandbox = user;
	struct context *context = &sandbox->context;
	struct message message;
	bool is_valid = message_decode(frame->payload, &message);
	/* cordon-bridge may say at any time why the runtime has ended. */
	if (is_valid && frame->type == MESSAGE_FAULT && !sandbox->workspace.sync.cause) {
		sandbox->workspace.sync.cause =
			arena_printf(context->arena, "%.1500s", message.text);
		if (context->phase < PHASE_ENDING)
			context_lose_runtime(context, message.text);
	}
	/* A limit that was reached on the host counts, however the run has ended since. */
	if (is_valid && frame->type == MESSAGE_HOST_STATE && context->policy->host) {
		workspace_take_state(&sandbox->workspace, message.number[0]);
		return 0;
	}
	/* Nothing more is acted on, but a tunnel must not stall on what nobody reads. */
	if (context->phase >= PHASE_ENDING || context->runtime_error)
		return 0;
	frame_handler *handle = is_valid ? handler_of(sandbox, frame) : NULL;
	return handle ? handle(sandbox, frame, &message, err)
		      : fail(err, "a frame of type %u is malformed or out of order", frame->type);
}

/* If the channel has merely closed, clean-up finds out whether a limit was the cause. */
static void end(void *user, const struct error *err)
{
	struct sandbox *sandbox = user;
	struct context *context = &sandbox->context;
	if (err && context->phase < PHASE_ENDING &&
	    (context->phase > PHASE_LAUNCHING || sandbox->is_greeted))
		context_conclude(
			context, OUTCOME_ERROR,
			arena_printf(context->arena, "cordon-init misbehaved: %s", err->text));
	if (!err && !sandbox->workspace.sync.cause)
		sandbox->workspace.sync.cause = "it has ended";
}

struct reader frames_reader(struct sandbox *sandbox)
{
	return (struct reader){ &sandbox->boundary.channel, handle_frame, end, sandbox };
}
