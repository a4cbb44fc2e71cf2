/* What all runtimes share: the cgroups of a run's jails, the channel, and their description. */
#pragma once

#include "runtime/runtime.h"

/* Makes the cgroups that all the run's jails share. */
int jail_limit(struct arena *arena, const struct launch *launch, const struct limits *limits,
	       struct boundary *boundary, struct error *err);
/* The same where they hold only cordon-bridge and its sync, and another enforces the limits. */
int jail_limit_for_bridge(struct arena *arena, const struct launch *launch,
			  struct boundary *boundary, struct error *err);
/* Starts a jail in them, as the workload's user. */
int jail_start_within(const struct launch *launch, struct jail jail,
		      const struct boundary *boundary, struct jailed *jailed, struct error *err);
/* The same for the jail that has the launch's view and the channel. */
int jail_start_with_channel(const struct launch *launch, struct jail jail,
			    struct boundary *boundary, struct error *err);
/* Its two halves, as jail_begin and jail_furnish are. */
int jail_begin_with_channel(const struct launch *launch, struct jail jail,
			    struct boundary *boundary, struct error *err);
int jail_furnish_with_view(const struct launch *launch, string_list arguments,
			   struct boundary *boundary, struct error *err);
json_t *describe_jail(const struct boundary *boundary);
