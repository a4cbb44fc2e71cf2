/* The container tier: cordon-init in a jail on the host's own kernel. */
#include "runtime/runtime.h"

static int start_native(struct arena *arena, const struct launch *launch, struct boundary *boundary,
			struct error *err)
{
	struct jail jail = {
		.landlock = landlock_version(),
		.filter = launch->view->image.is_writable ? &setup_filter : &workload_filter,
		.name = "cordon-init",
		.program = launch->init.fd,
	};
	launch->view->memory = launch->policy->limits.memory.value;
	return jail_launch(arena, launch, &launch->policy->limits, jail, boundary, err);
}

const struct runtime runtime_native = { "native", start_native, describe_jail };
