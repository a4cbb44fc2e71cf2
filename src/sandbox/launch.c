/* From a policy to a running command. Any step that fails refuses the run. */
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "credentials/placeholders.h"
#include "rootfs/admit.h"
#include "rules/evaluate.h"
#include "sandbox/sandbox.h"
#include "wire/parser.h"
#include "workspace/environment.h"
#include "workspace/host_paths.h"
#include "workspace/lasting.h"
#include "workspace/view/trash.h"

enum {
	BROKER_TIMEOUT_MS = 90000,
	GREETING_TIMEOUT_MS = 60000
};

/* Even without a broker, this process holds the host's environment. */
static int become_undumpable(struct sandbox *sandbox, struct error *err)
{
	if (prctl(PR_SET_DUMPABLE, 0) < 0)
		return fail_errno(err,
				  "cannot keep other processes out of the supervisor's memory");
	return 0;
}

/* `cordon attest` has a use for such a policy, but a run must not seem to have been attested. */
static int refuse_idle_attestation(struct sandbox *sandbox, struct error *err)
{
	const struct policy *policy = sandbox->context.policy;
	const struct attestation_policy *stated = &policy->attestation;
	if (policy->tier == TIER_CONFIDENTIAL ||
	    !(stated->roots.len || stated->measurements.len || stated->min_tcb.parts))
		return 0;
	return fail(err,
		    "attestation is checked only on the confidential tier, and this is %s; add "
		    "`trust: regulated`, or take it out",
		    tier_names[policy->tier]);
}

static int open_materials(struct sandbox *sandbox, struct error *err)
{
	struct context *context = &sandbox->context;
	struct materials *materials = &sandbox->materials;
	const struct policy *policy = context->policy;
	sandbox->workspace.runtime = sandbox->runtime = runtime_of(policy);
	if (program_open(context->arena, "cordon-init", &materials->init, err) < 0 ||
	    program_open(context->arena, "cordon-egress", &sandbox->network.egress.link.program,
			 err) < 0 ||
	    parser_open(err) < 0 ||
	    image_admit(context->arena, context->store, policy, &materials->image,
			&materials->image_facts, err) < 0)
		return -1;
	return policy->runtime_traits->needs_kernel
		       ? kernel_open(context->arena, context->store, policy->image.kernel,
				     &materials->kernel, err)
		       : 0;
}

static int outline_view(struct sandbox *sandbox, struct error *err)
{
	struct context *context = &sandbox->context;
	struct console *console = &sandbox->streams.console;
	struct view *view = &sandbox->workspace.view;
	const struct image *image = &sandbox->materials.image;
	if (!sandbox->spec->is_gateway)
		console_inspect(console, sandbox->spec->capture_size);
	view->has_terminal = console->interactive;
	view->scratch_size = context->policy->limits.tmp.value;
	sandbox->workspace.plan.image = context->policy->image.digest ? image : NULL;
	/* A writable root is in a further jail, or in a guest. */
	view->is_bare = view->is_mirror = context->policy->image.writable;
	if (!view->is_bare)
		view->image = (struct view_image){ image->trees_folder, image->tree_paths };
	return 0;
}

/* A jail must inherit no credential, so it waits until the helpers have theirs. */
static void prepare_early(void *user)
{
	struct sandbox *sandbox = user;
	const struct policy *policy = sandbox->context.policy;
	struct error again_later;
	if (!sandbox->runtime->prepare || policy_has_broker(policy) ||
	    policy->network.parent_proxy.password || signals_catch(sandbox, &again_later) < 0)
		return;
	sandbox->workspace.plan.is_cancelled = signals_ask_to_end;
	credentials_forget(&sandbox->spec->credentials);
	boundary_prepare(sandbox);
}

static int plan_workspace(struct sandbox *sandbox, struct error *err)
{
	struct arena *arena = sandbox->context.arena;
	const struct run_spec *spec = sandbox->spec;
	const struct policy *policy = spec->policy;
	struct plan *plan = &sandbox->workspace.plan;
	plan->variables = broker_variables(arena, policy, &spec->credentials);
	if (spec->observer)
		vec_extend(arena, &plan->variables, &spec->observer->variables);
	programs_add_places(arena, &plan->own_files);
	if (policy->network.ca_file)
		vec_push(arena, &plan->own_files, policy->network.ca_file);
	if (policy->file)
		vec_push(arena, &plan->own_files, policy->file);
	vec_extend(arena, &plan->own_files, &policy->image.keys);
	vec_extend(arena, &plan->own_files, &policy->attestation.roots);
	plan->checked = prepare_early;
	plan->user = sandbox;
	int status = plan_make(arena, plan, err);
	plan->checked = NULL;
	bool is_ended = status == 0 && plan->is_cancelled && plan->is_cancelled(sandbox);
	plan->is_cancelled = NULL;
	return is_ended ? fail(err, "the run was ended while its grants were scanned") : status;
}

static int find_toolchains(struct sandbox *sandbox, struct error *err)
{
	struct plan *plan = &sandbox->workspace.plan;
	toolchains_find(sandbox->context.arena, plan);
	if (!sandbox->spec->is_trial)
		announce_other_programs(sandbox->context.arena, plan,
					sandbox->spec->argv.len ? sandbox->spec->argv.at[0] : NULL);
	return 0;
}

static bool is_readable_inside(struct arena *arena, const struct plan *plan, const char *file)
{
	return decide_path(arena, &plan->sweep.rules, file, false).access > ACCESS_HIDDEN ||
	       list_has(&plan->tracked_secrets, file);
}

static int keep_credentials_outside(struct sandbox *sandbox, struct error *err)
{
	struct arena *arena = sandbox->context.arena;
	const struct policy *policy = sandbox->context.policy;
	const struct parent_proxy *parent = &policy->network.parent_proxy;
	const char *own = parent->password && parent->is_from_file && policy->file
				  ? path_real_so_far(arena, policy->file)
				  : NULL;
	if (own && is_readable_inside(arena, &sandbox->workspace.plan, own))
		return fail(err,
			    "%s holds the password of network.parent_proxy, and the sandbox could "
			    "read it; move the policy out of the workspace, or add it to "
			    "workspace.hide and keep it out of git",
			    own);
	vec_each(file, &policy->credential_files)
		if (is_readable_inside(arena, &sandbox->workspace.plan, *file))
			return fail(err,
				    "%s holds a credential, and the sandbox could read it; move it "
				    "out of the grants, of git and of workspace.show",
				    *file);
	return 0;
}

static bool is_tracked(struct arena *arena, const struct plan *plan, const char *folder)
{
	vec_each(share, &plan->shares)
		if (vec_any(guard, &share->guards,
			    guard->kind == GUARD_COMMITTED &&
				    path_within(folder,
						path_join(arena, share->source, guard->path))))
			return true;
	return vec_any(file, &plan->tracked_secrets, path_within(folder, *file));
}

static int keep_judges_files_outside(struct sandbox *sandbox, struct error *err)
{
	struct arena *arena = sandbox->context.arena;
	const struct policy *policy = sandbox->context.policy;
	const struct plan *plan = &sandbox->workspace.plan;
	vec_each(folder, &policy->judge_folders) {
		if (vec_any(root, &plan->sweep.rules.roots, path_within(*folder, root->path)) ||
		    (!policy->image.digest && is_system_path(arena, *folder)))
			return fail(err,
				    "the sandbox would see %s, which is for the judge alone "
				    "(agent.judge.files); give those files a folder of their own",
				    *folder);
		vec_each(peer, &policy->peers)
			if (vec_any(mount, &peer->mounts,
				    path_within(*folder, path_real_so_far(arena, mount->path)) ||
					    path_within(path_real_so_far(arena, mount->path),
							*folder)))
				return fail(
					err,
					"the peer %s would see %s, which is for the judge alone "
					"(agent.judge.files)",
					peer->name, *folder);
		if (is_tracked(arena, plan, *folder))
			return fail(err,
				    "git has files of %s, which is for the judge alone "
				    "(agent.judge.files), and the sandbox could read them there; "
				    "keep them out of that repository and its history",
				    *folder);
	}
	return 0;
}

static int prepare_host_commands(struct sandbox *sandbox, struct error *err)
{
	struct arena *arena = sandbox->context.arena;
	const struct policy *policy = sandbox->context.policy;
	const struct plan *plan = &sandbox->workspace.plan;
	if (host_program_prepare(arena, plan, "alerts.command", &policy->alerts.command,
				 &sandbox->admission.alerts.command, err) < 0)
		return -1;
	return host_program_prepare(arena, plan, "approvals.command", &policy->approvals.command,
				    &sandbox->admission.approvals.command, err);
}

static int open_runtime(struct sandbox *sandbox, struct error *err)
{
	const struct policy *policy = sandbox->context.policy;
	const struct runtime *runtime = sandbox->runtime;
	struct program *program = &sandbox->materials.runtime_program;
	if (!runtime->program)
		return 0;
	const char *installed = runtime_find_program(sandbox->context.arena, runtime);
	if (host_program_find(sandbox->context.arena, &sandbox->workspace.plan,
			      installed ? path_name(installed) : runtime->program, &program->path,
			      err) < 0) {
		error_prefix(err, "the %s tier cannot start, and no weaker one stands in",
			     tier_names[policy->tier]);
		return fail_adding(err, "%s", runtime->remedy);
	}
	program->fd = open_regular(AT_FDCWD, program->path, 0);
	return program->fd < 0 ? fail_errno(err, "cannot open %s", program->path) : 0;
}

static int open_published_ports(struct sandbox *sandbox, struct error *err)
{
	return publish_open(&sandbox->network.publishing, &sandbox->network.routes, err);
}

static int fill_view(struct sandbox *sandbox, struct error *err)
{
	struct context *context = &sandbox->context;
	struct workspace *workspace = &sandbox->workspace;
	const struct setup *setup = sandbox->spec->setup;
	if (setup && setup->builders_shares.len) {
		workspace->plan.identity = setup->identity;
		vec_extend(context->arena, &workspace->view.shares, &setup->builders_shares);
	}
	environment_announce_cover(context->arena, &workspace->plan);
	if (lasting_add_home(workspace, err) < 0 ||
	    environment_fill_view(context->arena, &workspace->plan, context->store,
				  &workspace->view, err) < 0 ||
	    lasting_add_caches(workspace, err) < 0)
		return -1;
	return home_prepare(workspace, err);
}

static bool has_broker_answered(void *user)
{
	const struct broker_link *broker = &((struct sandbox *)user)->network.broker;
	return broker->authority || broker->failure;
}

static int start_broker(struct sandbox *sandbox, struct error *err)
{
	struct context *context = &sandbox->context;
	struct broker_link *broker = &sandbox->network.broker;
	const struct image *image = sandbox->workspace.plan.image;
	if (!policy_has_broker(context->policy)) {
		credentials_forget(&sandbox->spec->credentials);
		return 0;
	}
	if (broker_start(broker, err) < 0)
		return -1;
	if (!sandbox_wait(sandbox, has_broker_answered, steady_clock_ms() + BROKER_TIMEOUT_MS))
		return fail(err, "cordon-broker was not ready after %d seconds",
			    BROKER_TIMEOUT_MS / 1000);
	if (broker->failure)
		return fail(err, "%s", broker->failure);
	broker_add_files(context->arena, context->policy, broker->authority,
			 image ? &image->trees : NULL, &sandbox->workspace.view.files);
	return 0;
}

/* A writer on each side would get the lock, and neither would know. */
static void warn_of_own_locks(struct workspace *workspace)
{
	struct arena *arena = workspace->context->arena;
	auto_buf struct buf shared = { 0 };
	vec_each(share, &workspace->view.shares)
		if (share->source && share->write &&
		    !path_within(path_join(arena, workspace->context->store->path, PROJECTS_FOLDER),
				 share->source) &&
		    !vec_any(root, &workspace->plan.sweep.rules.roots,
			     root->is_private && text_equal(root->at, share->at)))
			buf_printf(&shared, "%s%s", shared.len ? ", " : "",
				   share->is_ours ? "the named home" : share->source);
	if (shared.len)
		list_printf(arena, &workspace->plan.notices,
			    "file locks do not cross gVisor: while this sandbox runs, let "
			    "nothing outside it use a database or lock file in %s",
			    shared.data);
}

static int hand_on_proxy_password(struct sandbox *sandbox, struct error *err)
{
	struct egress *egress = &sandbox->network.egress;
	return egress->context->policy->network.parent_proxy.password ? egress_start(egress, err)
								      : 0;
}

static int open_console(struct sandbox *sandbox, struct error *err)
{
	console_describe(&sandbox->streams.console, &sandbox->spawn);
	if (sandbox->runtime->has_own_locks && !sandbox->context.policy->image.writable)
		warn_of_own_locks(&sandbox->workspace);
	vec_each(notice, &sandbox->workspace.plan.notices)
		say("%s", *notice);
	return 0;
}

static int create_run(struct sandbox *sandbox, struct error *err)
{
	struct context *context = &sandbox->context;
	const struct run_spec *spec = sandbox->spec;
	bool is_aside = spec->id || spec->is_trial || spec->warmth;
	if ((context->run.live < 0 &&
	     run_reserve(context->store, spec->id, &context->run, err) < 0) ||
	    run_establish(context->store, is_aside ? NULL : spec->name, !is_aside,
			  spec->policy->workspace.path, &context->run, err) < 0)
		return -1;
	context->result.id = context->run.id;
	if (spec->created && !spec->created(context->run.id, spec->listener))
		return fail(err, "its start could not be recorded, so nothing was run");
	return audit_open(&context->audit, &context->run, context->redactor, err);
}

static bool needs_gateway(const struct run_spec *spec)
{
	return spec->is_gateway || main_command_is_ruled(spec) ||
	       policy_asks_about_hosts(spec->policy) || spec->policy->services.len ||
	       (spec->observer && spec->policy->agent.is_ruled);
}

static int start_work(struct sandbox *sandbox, struct error *err)
{
	if (sandbox->context.may_have_run)
		return 0;
	if (limits_start(sandbox, err) < 0)
		return -1;
	if (!sandbox->spec->is_gateway)
		return main_command_is_ruled(sandbox->spec) || !peers_are_ready(sandbox)
			       ? 0
			       : main_command_send(sandbox, err);
	/* Only now, since commands must know of git's excludes even before the first secret. */
	environment_for_command(sandbox->context.arena, &sandbox->workspace.plan,
				sandbox->context.run.id, &sandbox->spawn);
	sandbox->context.may_have_run = true;
	return 0;
}

/* Only a finished boundary reads the channel, so what needs nothing of it can wait there. */
static int send_ahead(struct sandbox *sandbox, struct error *err)
{
	const struct plan *plan = &sandbox->workspace.plan;
	const struct boundary *boundary = &sandbox->boundary;
	routes_announce(&sandbox->network.routes, NULL, &sandbox->boundary.channel);
	if (sandbox->spec->is_gateway)
		return 0;
	environment_for_command(sandbox->context.arena, plan, sandbox->context.run.id,
				&sandbox->spawn);
	if (streams_open(&sandbox->streams, &plan->identity, sandbox->spec->capture_size,
			 boundary->is_bridged, err) < 0)
		return -1;
	return needs_gateway(sandbox->spec) || boundary->needs_watchdog || boundary->is_bridged ||
			       !peers_are_ready(sandbox)
		       ? 0
		       : start_work(sandbox, err);
}

/* For `grant` and `shell`, which the run can do without. The command is starting meanwhile. */
static int offer_gateway(struct sandbox *sandbox, struct error *err)
{
	if (!needs_gateway(sandbox->spec) && gateway_open(&sandbox->gateway, err) < 0)
		close_fd(&sandbox->gateway.listener);
	return 0;
}

/* The supervisor has nothing else to do while the boundary is finished. */
static int tidy_trash(struct sandbox *sandbox, struct error *err)
{
	trash_tidy(sandbox->context.store->fd);
	return 0;
}

static bool has_init_answered(void *user)
{
	const struct sandbox *sandbox = user;
	return sandbox->is_greeted || sandbox->init.has_ended || sandbox->signals.end_requests ||
	       context_is_over(&sandbox->context);
}

static int await_boundary(struct sandbox *sandbox, struct error *err)
{
	const char *name = sandbox->runtime->traits.name;
	if (jail_await(&sandbox->boundary.process, err) < 0)
		return -1;
	if (!sandbox->boundary.is_bridged)
		return 0;
	if (!sandbox_wait(sandbox, has_init_answered, steady_clock_ms() + GREETING_TIMEOUT_MS))
		return fail(err, "%s was not ready after %d seconds", name,
			    GREETING_TIMEOUT_MS / 1000);
	if (sandbox->signals.end_requests)
		return fail(err, "the run was ended while %s started", name);
	if (sandbox->context.runtime_error)
		return fail(err, "%s", sandbox->context.runtime_error);
	return sandbox->is_greeted && !context_is_over(&sandbox->context)
		       ? 0
		       : fail(err, "%s ended as it started", name);
}

static int hold_if_warm(struct sandbox *sandbox, struct error *err)
{
	if (!sandbox->warm.is_held)
		return 0;
	return await_boundary(sandbox, err) < 0 ? -1 : warm_hold(sandbox, err);
}

static int attach(struct sandbox *sandbox, struct error *err)
{
	bool is_watched = sandbox->boundary.needs_watchdog,
	     has_gateway = needs_gateway(sandbox->spec);
	if ((is_watched || has_gateway) && workspace_look_inside(&sandbox->workspace) < 0)
		return fail_errno(err, is_watched ? "there is no memory cgroup, and the watchdog "
						    "cannot see the sandbox"
						  : "the gateway cannot see the sandbox's files");
	if (has_gateway && gateway_open(&sandbox->gateway, err) < 0)
		return -1;
	const struct setup *setup = sandbox->spec->setup;
	if (setup && setup->builders_shares.len &&
	    workspace_bound_cache(&sandbox->workspace, setup->builders_shares.at,
				  setup->cache_growth, err) < 0)
		return -1;
	return workspace_attach(&sandbox->workspace, sandbox->spec->is_gateway, err);
}

int sandbox_launch(struct sandbox *sandbox, struct error *err)
{
	static int (*const steps[])(struct sandbox *, struct error *) = {
		/* These can refuse without leaving a trace. */
		become_undumpable,
		refuse_idle_attestation,
		warm_begin,
		open_materials,
		outline_view,
		plan_workspace, /* the boundary may be begun meanwhile */
		find_toolchains,
		keep_credentials_outside,
		keep_judges_files_outside,
		prepare_host_commands,
		open_runtime,
		open_published_ports,
		fill_view,
		peers_fill_view,
		start_broker, /* before any fork of a jail, which must inherit no credential */
		hand_on_proxy_password, /* after the broker has got it, since this wipes it */
		open_console,
		signals_catch, /* from here on there is always something to clean up */
		create_run,
		peers_start,
		boundary_start, /* logs run.start, before which no command is sent */
		hold_if_warm,   /* which logs it later */
		send_ahead,
		offer_gateway,
		tidy_trash,
		await_boundary,
		background_prepare,
		attach,
		start_work,
	};
	array_each(step, steps)
		if ((*step)(sandbox, err) < 0)
			return -1;
	return 0;
}
