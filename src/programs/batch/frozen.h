/* A policy in a form that gives the same policy later and elsewhere, and holds no secret. */
#pragma once

#include "policy/policy.h"

/* Its `withheld` names the keys whose secrets were left out. */
json_t *policy_freeze(struct arena *arena, const struct policy *policy);
/* Fails if anything was withheld. */
int policy_thaw(struct arena *arena, const json_t *frozen, struct policy *policy,
		struct error *err);
/* A top-level key in which the two differ, or NULL. */
const char *frozen_difference(const json_t *left, const json_t *right);
