/* A sandbox's life: launch, supervise, finish. */
#include "sandbox/sandbox.h"
#include "base/text.h"

static void say_to_operator(void *user, const char *text)
{
	console_say(&((struct sandbox *)user)->streams.console, text, true);
}

static struct sandbox *sandbox_new(struct arena *arena, const struct store *store,
				   const struct run_spec *spec)
{
	struct sandbox *sandbox = arena_alloc(arena, sizeof *sandbox);
	struct context *context = &sandbox->context;
	struct workspace *workspace = &sandbox->workspace;
	struct admission *admission = &sandbox->admission;
	*sandbox = (struct sandbox){
		.context = { .arena = arena,
			     .policy = &sandbox->policy,
			     .redactor = spec->redactor,
			     .store = store,
			     .run = NO_RUN,
			     .audit = NO_AUDIT,
			     .result = EMPTY_RESULT },
		.spec = spec,
		.policy = *spec->policy,
		.materials = { .init.fd = -1,
			       .runtime_program.fd = -1,
			       .image = NO_IMAGE,
			       .kernel = NO_KERNEL },
		.boundary = NO_BOUNDARY,
		.init = frames_reader(sandbox),
		.gateway = { .context = context,
			     .admission = admission,
			     .workspace = workspace,
			     .boundary = &sandbox->boundary,
			     .env = &sandbox->spawn.env,
			     .change_grant = grants_change,
			     .renew_grants = live_mounts_renew,
			     .user = sandbox,
			     .takes_work = spec->is_gateway,
			     .asks_writes =
				     spec->setup && spec->policy->commands.fallback == VERDICT_ASK,
			     .listener = -1 },
		.streams = { .context = context,
			     .observer = spec->observer,
			     .inner = { -1, -1, -1 } },
		.spawn.argv = spec->argv,
		.signals.fd = -1,
		.background = NO_BACKGROUND,
	};
	context->result.metadata = spec->metadata;
	workspace_init(workspace, context, &sandbox->boundary,
		       &(struct workspace_options){ .ancestor = spec->ancestor,
						    .disposal = spec->disposal,
						    .seeds = spec->seeds,
						    .capture_size = spec->capture_size,
						    .marks_exported = spec->is_gateway,
						    .is_cancelled = signals_ask_to_end,
						    .user = sandbox });
	admission_init(admission, context, &workspace->inside, &workspace->scheduler);
	admission->approvals.say = say_to_operator;
	admission->approvals.grant_host = grants_take_answer;
	admission->approvals.user = sandbox;
	sandbox->streams.dialog = (struct dialog){ &admission->approvals,
						   &sandbox->boundary.channel, .terminal = -1 };
	network_init(&sandbox->network, admission, &sandbox->boundary.channel, &spec->credentials,
		     &workspace->plan.hints);
	sandbox->network.broker.calls.budget.pools = spec->pools;
	if (spec->observer) {
		spec->observer->context = context;
		spec->observer->alerts = &admission->alerts;
		spec->observer->workspace = workspace;
		sandbox->network.broker.commands.agent =
			spec->policy->agent.is_ruled ? &sandbox->spawn : NULL;
		sandbox->network.broker.commands.permitted = spec->observer->permitted;
		sandbox->network.broker.calls.is_observer_busy = &spec->observer->is_busy;
	}
	return sandbox;
}

static bool is_over(void *user)
{
	const struct sandbox *sandbox = user;
	return context_is_over(&sandbox->context) || sandbox->init.has_ended;
}

static bool is_wait_for_peers_over(void *user)
{
	const struct sandbox *sandbox = user;
	return peers_are_ready(sandbox) || is_over(user) ||
	       sandbox->context.phase == PHASE_STOPPING;
}

/* That a member has failed already should not wait for the run's end. */
static void tell_of_members(struct context *context)
{
	if (!context->policy->peers.len)
		return;
	vec_each(notice, &context->notices)
		say("%s", redact_text(context->arena, context->redactor, *notice));
	context->notices.len = 0;
}

static void begin_work(struct sandbox *sandbox)
{
	struct context *context = &sandbox->context;
	const struct run_spec *spec = sandbox->spec;
	tell_of_members(context);
	if (spec->is_gateway && !spec->announce(context->run.id, spec->listener))
		context_conclude(context, OUTCOME_STOPPED,
				 "nobody was left to be told that the sandbox is ready");
	else if (context->phase == PHASE_ADMITTING && main_command_is_ruled(spec))
		main_command_admit(sandbox);
	else if (context->phase == PHASE_ADMITTING)
		main_command_begin(sandbox);
}

static void supervise(struct sandbox *sandbox)
{
	struct context *context = &sandbox->context;
	context->phase = context->may_have_run ? PHASE_RUNNING : PHASE_ADMITTING;
	peers_join(sandbox);
	if (peers_are_ready(sandbox) || (sandbox_wait(sandbox, is_wait_for_peers_over, 0) &&
					 !is_over(sandbox) && context->phase != PHASE_STOPPING))
		begin_work(sandbox);
	sandbox_wait(sandbox, is_over, 0);
	if (sandbox->signals.stop_reason)
		context_conclude(context, OUTCOME_STOPPED, sandbox->signals.stop_reason);
	context->phase = PHASE_ENDING;
}

struct sandbox *sandbox_run(struct arena *arena, const struct store *store,
			    const struct run_spec *spec)
{
	struct sandbox *sandbox = sandbox_new(arena, store, spec);
	struct context *context = &sandbox->context;
	struct error err;
	if (sandbox_launch(sandbox, &err) == 0) {
		supervise(sandbox);
	} else {
		context->phase = PHASE_REFUSING;
		context_blame(context, OUTCOME_REFUSED,
			      sandbox->signals.end_requests ? CAUSE_OPERATOR : CAUSE_NONE,
			      cgroups_ran_out_of_memory(&sandbox->boundary.cgroups,
							sandbox->boundary.memory_limit)
				      ? "limits.memory is too small for the sandbox to start"
				      : err.text);
	}
	if (context->run.dir < 0)
		boundary_abandon(sandbox);
	else if (sandbox->warm.is_held)
		warm_discard(sandbox);
	else
		sandbox_finish(sandbox);
	return sandbox;
}

const struct result *sandbox_result(const struct sandbox *sandbox)
{
	return &sandbox->context.result;
}

const struct run *sandbox_folder(const struct sandbox *sandbox)
{
	return &sandbox->context.run;
}

string_list sandbox_notices(const struct sandbox *sandbox)
{
	return sandbox->context.notices;
}

const char *sandbox_lost_changes(const struct sandbox *sandbox)
{
	return sandbox->workspace.lost_changes;
}

void sandbox_close(struct sandbox *sandbox)
{
	struct materials *materials = &sandbox->materials;
	network_finish(&sandbox->network);
	peering_close(&sandbox->network.peering);
	if (sandbox->streams.relay)
		relay_close(sandbox->streams.relay);
	json_decref(sandbox->context.result.changes);
	json_decref(sandbox->context.result.denied);
	limits_keep_alarms(&sandbox->timers, 0);
	close_fd(&sandbox->signals.fd);
	json_decref(materials->image_facts);
	image_close(&materials->image);
	kernel_close(&materials->kernel);
	close_fd(&materials->init.fd);
	close_fd(&materials->runtime_program.fd);
	boundary_free(sandbox->runtime, &sandbox->boundary);
	live_mounts_close(sandbox);
	workspace_close(&sandbox->workspace);
	audit_close(&sandbox->context.audit);
	run_close(&sandbox->context.run);
}
