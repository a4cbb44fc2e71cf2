/* Changes to the grants of a running sandbox. Lists are made anew, since others point into them. */
#pragma once

#include "policy/policy.h"

/* Each reads a flag's value, and gives it the checks that a launch would. */
int read_live_host(struct arena *arena, const struct policy *policy, const char *text,
		   struct net_entry *entry, struct error *err);
int read_live_port(struct arena *arena, const char *text, struct published_port *port,
		   struct error *err);
/* Leaves in *widened the policy with the mount as its last. */
int read_live_mount(struct arena *arena, const struct policy *policy, const char *text,
		    struct policy *widened, struct error *err);

/* Returns whether the policy had an entry that is spelt so. */
bool policy_remove_host(struct arena *arena, struct policy *policy, const char *text);
