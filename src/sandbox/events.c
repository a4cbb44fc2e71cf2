/* The supervisor's one loop. Each part knows in which phases it has anything to do. */
#include "sandbox/sandbox.h"

/* In this order, since each can give the ones after it something to do. */
static void tick(void *user, struct loop *loop)
{
	struct sandbox *sandbox = user;
	bool is_live =
		sandbox->context.phase > PHASE_LAUNCHING && sandbox->context.phase < PHASE_ENDING;
	if (is_live) {
		limits_tick(sandbox, loop);
		peers_tick(sandbox, loop);
		background_tick(sandbox, loop);
		signals_tick(sandbox, loop);
	}
	workspace_tick(&sandbox->workspace, loop);
	gateway_prune(&sandbox->gateway);
	admission_tick(&sandbox->admission, loop);
	dialog_tick(&sandbox->streams.dialog, &sandbox->streams.console, sandbox->streams.relay,
		    loop);
	if (is_live) {
		gateway_tick(&sandbox->gateway, loop);
		budget_tick(&sandbox->network.broker.calls.budget, loop);
	}
}

/* The helpers come before cordon-init, so that a command's denials are known when it ends. */
static void watch(void *user, struct loop *loop)
{
	struct sandbox *sandbox = user;
	streams_watch(&sandbox->streams, loop);
	limits_watch(sandbox, loop);
	network_watch(&sandbox->network, loop);
	if (sandbox->context.phase > PHASE_LAUNCHING)
		hub_watch(&sandbox->peers.hub, loop);
	if (sandbox->spec->observer && sandbox->context.phase > PHASE_LAUNCHING)
		sandbox->spec->observer->attend(sandbox->spec->observer, loop);
	background_watch(sandbox, loop);
	reader_watch(
		&sandbox->init, loop,
		sandbox->context.phase >= PHASE_ENDING ||
			(!network_is_congested(&sandbox->network) &&
			 sandbox->boundary.channel.waiting_bytes < 2 * (size_t)FRAME_LIMIT_INWARD));
	workspace_watch(&sandbox->workspace, loop);
	gateway_watch(&sandbox->gateway, loop);
	admission_watch(&sandbox->admission, loop);
	signals_watch(sandbox, loop);
}

bool sandbox_wait(struct sandbox *sandbox, bool (*is_done)(void *sandbox), int64_t end_at)
{
	struct loop *loop = &sandbox->loop;
	if (!loop->user)
		*loop = (struct loop){ .arena = sandbox->context.arena,
				       .tick = tick,
				       .watch = watch,
				       .user = sandbox };
	int status = loop_run(loop, is_done, sandbox, end_at);
	if (status < 0)
		context_fall_short(&sandbox->context, errno, "wait for events");
	return status > 0;
}
