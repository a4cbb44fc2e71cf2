/* A policy in a form that gives the same policy later and elsewhere, and holds no secret. */
#pragma once

#include "policy/policy.h"

#define LIMITS_SECTION "limits."

/* Its `withheld` names the keys whose secrets were left out. */
json_t *policy_freeze(struct arena *arena, const struct policy *policy);
/* Makes the source state these values, with relative paths starting where frozen's do. */
void frozen_add_values(struct arena *arena, const json_t *frozen, const json_t *values,
		       struct policy_source *source);
/* Marks as defaults again the limits that were, but for the members of restated, which may be NULL.
 */
void frozen_restore_unstated(const json_t *frozen, const json_t *restated, struct policy *policy);
/* Fails if anything was withheld. */
int policy_thaw(struct arena *arena, const json_t *frozen, struct policy *policy,
		struct error *err);
/* A top-level key in which the two differ, or NULL. */
const char *frozen_difference(struct arena *arena, const json_t *frozen,
			      const struct policy *policy);
