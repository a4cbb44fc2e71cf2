/* The container tier: cordon-init in a jail on the host's own kernel. */
#include "runtime/guest.h"

enum {
	INIT_THREADS = 2,
	BRIDGE_PROCESSES = 2 /* with its sync */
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
	if (needs_inner_jail(launch))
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

static int start_in_inner_jail(struct arena *arena, const struct launch *launch,
			       struct boundary *boundary, struct error *err)
{
	struct limits limits = launch->policy->limits;
	struct inner_jail guest;
	bool has_root = launch->policy->image.writable;
	limits.pids.value += launch->remote ? INIT_THREADS : INIT_THREADS + BRIDGE_PROCESSES;
	if (jail_limit(arena, launch, &limits, boundary, err) < 0 ||
	    inner_jail_plan(arena, launch, boundary, has_root, &guest, err) < 0)
		return -1;
	guest.setup.fixed.pids = 0;
	boundary->landlock = guest.jail.landlock = landlock_version();
	guest.jail.filter = has_root ? &root_filter : &workload_filter;
	guest.jail.name = "cordon-init";
	guest.jail.program = launch->init.fd;
	vec_push(arena, &guest.jail.arguments, has_root ? JAILED_ROOT_WORD : JAILED_WORD);
	return inner_jail_start(arena, launch, boundary, &guest, err);
}

static int start_native(struct arena *arena, const struct launch *launch, struct boundary *boundary,
			struct error *err)
{
	string_list arguments = { 0 };
	if (needs_inner_jail(launch))
		return start_in_inner_jail(arena, launch, boundary, err);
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
