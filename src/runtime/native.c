/* The container tier: cordon-init in a jail on the host's own kernel. */
#include "runtime/jailing.h"

static int start_native(struct arena *arena, const struct launch *launch, struct boundary *boundary,
			struct error *err)
{
	struct jail jail = {
		.landlock = landlock_version(),
		.filter = launch->view->image.is_writable ? &setup_filter : &workload_filter,
		.name = "cordon-init",
		.program = launch->init.fd,
	};
	struct limits limits = launch->policy->limits;
	if (view_has_overlay(launch->view)) {
		vec_push(arena, &jail.arguments, OVERLAY_WORD);
		limits.pids.value++; /* for the thread that serves renames */
	}
	launch->view->memory = limits.memory.value;
	if (jail_limit(arena, launch, &limits, boundary, err) < 0)
		return -1;
	return jail_start_with_channel(launch, jail, boundary, err);
}

const struct runtime runtime_native = {
	.traits = { .name = "native",
		    .tier = TIER_CONTAINER,
		    .is_jail_only = true,
		    .sees_direct_attempts = true },
	.start = start_native,
	.describe = describe_jail,
};
