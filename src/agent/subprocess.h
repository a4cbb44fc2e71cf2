/* A further sandbox, before or after an agent's. */
#pragma once

#include "sandbox/run.h"

/* Runs it in a child process, with no input. Returns the result, or NULL if that process died. */
json_t *sandbox_run_subprocess(struct arena *arena, const struct store *store,
			       const struct run_spec *request, struct error *err);
/* The policy with no model, network, named home or rules on commands. */
struct policy policy_for_checks(const struct policy *policy);
