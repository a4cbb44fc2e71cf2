/* Has the runtime build the boundary: as much as it can ahead of the workspace, and then the rest.
 */
#include "sandbox/sandbox.h"
#include "wire/parser.h"
#include "workspace/host_paths.h"

static int find_on_host(void *user, const char *name, const char **path, struct error *err)
{
	struct sandbox *sandbox = user;
	return host_program_find(sandbox->context.arena, &sandbox->workspace.plan, name, path, err);
}

static int check_on_host(void *user, const char *path, struct error *err)
{
	struct sandbox *sandbox = user;
	return host_program_check(sandbox->context.arena, &sandbox->workspace.plan, path, err);
}

static int check_wanted(void *sandbox, struct error *err)
{
	return signals_ask_to_end(sandbox) ? fail(err, "the run was ended meanwhile") : 0;
}

static struct launch describe_launch(struct sandbox *sandbox)
{
	const struct setup *setup = sandbox->spec->setup;
	return (struct launch){ .policy = sandbox->context.policy,
				.run = &sandbox->context.run,
				.view = &sandbox->workspace.view,
				.identity = setup && setup->builders_shares.len
						    ? setup->identity
						    : sandbox->workspace.plan.identity,
				.account = &sandbox->workspace.plan.account,
				.setup = setup,
				.init = sandbox->materials.init,
				.runtime_program = sandbox->materials.runtime_program,
				.store = sandbox->context.store,
				.image = &sandbox->materials.image,
				.kernel = &sandbox->materials.kernel,
				.workspace_bytes = workspace_first_size(&sandbox->workspace),
				.writes_host_folder = sandbox->workspace.plan.sweep.roots.len,
				.check = check_wanted,
				.find_program = find_on_host,
				.check_program = check_on_host,
				.user = sandbox };
}

void boundary_prepare(struct sandbox *sandbox)
{
	struct context *context = &sandbox->context;
	struct error err;
	if (sandbox->is_prepared || !sandbox->runtime->prepare)
		return;
	sandbox->is_prepared = true;
	/* A cgroup is delegated only to a process that is alone in it. */
	parser_stop_all();
	struct launch launch = describe_launch(sandbox);
	if ((context->run.live < 0 &&
	     run_reserve(context->store, sandbox->spec->id, &context->run, &err) < 0) ||
	    sandbox->runtime->prepare(context->arena, &launch, &sandbox->boundary, &err) < 0)
		sandbox->unprepared = arena_strdup(context->arena, err.text);
}

static int start_runtime(struct sandbox *sandbox, struct error *err)
{
	boundary_prepare(sandbox);
	if (sandbox->unprepared)
		return fail(err, "%s", sandbox->unprepared);
	int status = workspace_begin(&sandbox->workspace, err);
	/* Most runs have no further use for it. */
	parser_stop_all();
	struct launch launch = describe_launch(sandbox);
	return status < 0 ? -1
			  : sandbox->runtime->start(sandbox->context.arena, &launch,
						    &sandbox->boundary, err);
}

int boundary_start(struct sandbox *sandbox, struct error *err)
{
	struct error unrecorded;
	if (start_runtime(sandbox, err) == 0)
		return record_start(sandbox, true, err);
	record_start(sandbox, false, &unrecorded);
	return -1;
}

void boundary_abandon(struct sandbox *sandbox)
{
	struct context *context = &sandbox->context;
	struct boundary *boundary = &sandbox->boundary;
	string_list cgroups = cgroups_paths(context->arena, &boundary->cgroups);
	struct error ignored;
	jail_end(&boundary->process);
	channel_close(&boundary->channel);
	bool has_leftover = vec_any(path, &cgroups, cgroup_remove(*path, &ignored) < 0);
	cgroups_leave(&boundary->cgroups);
	/* While the live entry stays, a later command finishes the job. */
	if (!has_leftover)
		live_release(context->store, &context->run);
}
