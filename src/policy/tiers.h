/* What a policy needs to know of runtimes. Their table is in runtime/, and is passed in. */
#pragma once

#include "base/arena.h"

enum tier {
	TIER_CONTAINER,
	TIER_GVISOR,
	TIER_MICROVM,
	TIER_CONFIDENTIAL
};

struct runtime_traits {
	const char *name;
	enum tier tier;
	/* It is chosen as NAME:VARIANT. tier is then the least, and the launch finds the real one.
	 */
	bool has_variants;
	bool is_default_only_if_installed; /* as a program of its own name */
	bool is_jail_only;                 /* the workload runs directly in the host's jail */
	bool works_on_copies; /* it needs an image, and shares no folder with the host */
	bool needs_kernel;
	bool has_one_user; /* who is not root, so it has no writable root */
};

/* Ends in NULL. The first runtime of each tier is that tier's default. */
typedef const struct runtime_traits *const *runtime_table;

/* For an enum trust. */
enum tier weakest_tier(int trust);
/* NULL for an unknown name. */
const struct runtime_traits *runtime_traits_named(runtime_table table, const char *name);
/* "a, b CONJUNCTION c:NAME", with each name between quotes. */
const char *runtime_names(struct arena *arena, runtime_table table, const char *quote,
			  const char *conjunction);
