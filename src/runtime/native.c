/* The container tier: cordon-init in a jail on the host's own kernel. */
#include "runtime/jailing.h"

static int prepare_native(struct arena *arena, const struct launch *launch,
			  struct boundary *boundary, struct error *err)
{
	struct jail jail = {
		.landlock = landlock_version(),
		.filter = launch->view->image.is_writable ? &setup_filter : &workload_filter,
		.name = "cordon-init",
		.program = launch->init.fd,
	};
	launch->view->memory = launch->policy->limits.memory.value;
	if (jail_limit(arena, launch, &launch->policy->limits, boundary, err) < 0)
		return -1;
	return jail_begin_with_channel(launch, jail, boundary, err);
}

static int start_native(struct arena *arena, const struct launch *launch, struct boundary *boundary,
			struct error *err)
{
	string_list arguments = { 0 };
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
	.traits = { .name = "native",
		    .tier = TIER_CONTAINER,
		    .is_jail_only = true,
		    .sees_direct_attempts = true },
	.prepare = prepare_native,
	.start = start_native,
	.describe = describe_jail,
};
