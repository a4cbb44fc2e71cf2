/*
 * A warm sandbox: launched ahead, and held with nothing running in it until its owner calls for it.
 * Until then it is no run. It has no log and no clock, and if it ends first it leaves no folder.
 */
#include "base/text.h"
#include "record/last.h"
#include "sandbox/sandbox.h"

#define ENDED_UNUSED "the warm sandbox ended before it was used"
enum {
	HEAD_START_MS = 100
};

const char *warm_obstacle(const struct policy *policy)
{
	if (policy->peers.len)
		return "its peers would be runs of their own";
	if (policy->host || policy->tier == TIER_CONFIDENTIAL)
		return "what changes on another machine meanwhile cannot be seen";
	if (policy->network.publish.len)
		return "it would hold the ports of network.publish";
	if (policy->cache || policy->client.home)
		return "it would keep the project's cache or home from other runs";
	return NULL;
}

static int note_warm(const struct sandbox *sandbox, bool is_warm, struct error *err)
{
	return live_note(&sandbox->context.run, json_pack("{sb}", WARM_NOTE, is_warm), err);
}

int warm_begin(struct sandbox *sandbox, struct error *err)
{
	struct context *context = &sandbox->context;
	const struct run_spec *spec = sandbox->spec;
	if (!spec->warmth)
		return 0;
	sandbox->warm.is_held = true;
	if (spec->name || spec->ancestor.kind)
		return fail(err,
			    "a warm sandbox can have no name, and cannot resume or fork a run");
	if (warm_obstacle(spec->policy))
		return fail(err, "this sandbox cannot be kept warm, since %s",
			    warm_obstacle(spec->policy));
	/* It usually replaces one that was just taken, whose first command needs the processors. */
	poll(&(struct pollfd){ spec->warmth->link, POLLIN, 0 }, 1, HEAD_START_MS);
	sandbox->warm.sources = sources_before_launch(context->store, spec);
	return run_reserve(context->store, NULL, &context->run, err) < 0
		       ? -1
		       : note_warm(sandbox, true, err);
}

static bool has_ended(void *user)
{
	const struct sandbox *sandbox = user;
	return sandbox->warm.is_dismissed || sandbox->signals.end_requests ||
	       sandbox->init.has_ended || context_is_over(&sandbox->context);
}

static bool is_wait_over(void *user)
{
	return ((struct sandbox *)user)->warm.is_called || has_ended(user);
}

static int become_run(struct sandbox *sandbox, struct error *err)
{
	struct context *context = &sandbox->context;
	const struct warmth *warmth = sandbox->spec->warmth;
	if (note_warm(sandbox, false, err) < 0)
		return -1;
	sandbox->warm.is_held = false;
	bool is_noted = !warmth->taken || warmth->taken(context->run.id, warmth->user);
	if (record_start(sandbox, true, err) < 0)
		return -1;
	if (!is_noted ||
	    last_note(context->store, context->run.id, context->policy->workspace.path) < 0)
		return fail(err, "its start could not be recorded, so nothing was run");
	return 0;
}

int warm_hold(struct sandbox *sandbox, struct error *err)
{
	const struct warmth *warmth = sandbox->spec->warmth;
	struct warm *warm = &sandbox->warm;
	int program = sandbox->materials.runtime_program.fd;
	/* run.start needs it, and the first time it takes long. */
	if (program >= 0 &&
	    !known_digest(sandbox->context.arena, sandbox->context.store, program, err))
		return -1;
	if (sandbox->spec->is_gateway)
		channel_post_message(&sandbox->boundary.channel, MESSAGE_PREPARE, 0,
				     (struct message){ 0 }, -1);
	warm->is_dismissed = warmth->ready && !warmth->ready(warmth->user);
	warm->is_listening = true;
	sandbox_wait(sandbox, is_wait_over, 0);
	warm->is_listening = false;
	if (!warm->is_called || has_ended(sandbox))
		return fail(err, ENDED_UNUSED);
	if (!sources_are_unchanged(sandbox->context.store, sandbox->spec, &warm->sources))
		return fail(err, "what the warm sandbox was made from has changed");
	/* One more turn of the loop, for what has happened during that check. */
	return sandbox_wait(sandbox, has_ended, steady_clock_ms() + 1) ? fail(err, ENDED_UNUSED)
								       : become_run(sandbox, err);
}

void warm_discard(struct sandbox *sandbox)
{
	struct context *context = &sandbox->context;
	struct error ignored;
	/* Without a log no result is stored, and the live entry stays until the folder has gone. */
	audit_close(&context->audit);
	sandbox_finish(sandbox);
	context->result.id = NULL;
	if (!context->result.cleanup_incomplete &&
	    run_remove(context->store, context->run.id, &ignored) == 0)
		live_release(context->store, &context->run);
}
