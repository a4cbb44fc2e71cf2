/* The container tier: cordon-init in a jail on the host's own kernel. */
#include "runtime/guest.h"

enum {
	SYNC_TASKS = 4 /* cordon-bridge, its sync, and two threads of cordon-init */
};

static int prepare_native(struct arena *arena, const struct launch *launch,
			  struct boundary *boundary, struct error *err)
{
	struct jail jail = {
		.landlock = landlock_version(),
		.filter = &workload_filter,
		.name = "cordon-init",
		.program = launch->init.fd,
	};
	if (launch->policy->image.writable)
		return 0;
	if (launch->setup && launch->setup->builders_shares.len) {
		jail.landlock = 0;
		jail.power = POWER_BUILDER;
		jail.filter = &builder_filter;
	}
	launch->view->memory = launch->policy->limits.memory.value;
	if (jail_limit(arena, launch, &launch->policy->limits, boundary, err) < 0)
		return -1;
	return jail_begin_with_channel(launch, jail, boundary, err);
}

static int start_with_own_root(struct arena *arena, const struct launch *launch,
			       struct boundary *boundary, struct error *err)
{
	struct limits limits = launch->policy->limits;
	struct own_root root;
	limits.pids.value += SYNC_TASKS;
	if (jail_limit(arena, launch, &limits, boundary, err) < 0 ||
	    own_root_plan(arena, launch, boundary, true, &root, err) < 0)
		return -1;
	root.setup.fixed.pids = 0;
	root.jail.landlock = landlock_version();
	root.jail.filter = &root_filter;
	root.jail.name = "cordon-init";
	root.jail.program = launch->init.fd;
	vec_push(arena, &root.jail.arguments, JAILED_ROOT_WORD);
	return own_root_start(arena, launch, boundary, &root, err);
}

static int start_native(struct arena *arena, const struct launch *launch, struct boundary *boundary,
			struct error *err)
{
	string_list arguments = { 0 };
	if (launch->policy->image.writable)
		return start_with_own_root(arena, launch, boundary, err);
	if (view_has_overlay(launch->view)) {
		vec_push(arena, &arguments, OVERLAY_WORD);
		/* One more task, for the thread that serves renames. */
		if (boundary->process_rlimit)
			boundary->process_rlimit++;
		else if (cgroups_limit_pids(arena, &boundary->cgroups,
					    launch->policy->limits.pids.value + 1, err) < 0)
			return -1;
	}
	return jail_furnish_with_view(launch, arguments, boundary, err);
}

const struct runtime runtime_native = {
	.traits = { .name = "native", .tier = TIER_CONTAINER, .is_jail_only = true },
	.prepare = prepare_native,
	.start = start_native,
	.describe = describe_jail,
};
