/* What must hold before an agent or a batch starts. Nothing here calls a model. */
#pragma once

#include "sandbox/run.h"

enum gate_choice {
	GATES_FOR_COMMANDS, /* a batch in which no task has a prompt */
	GATES_FOR_AGENT,
	GATES_FOR_ESCAPE_TEST
};

/* Reads only the policy. */
int gates_check_policy(struct arena *arena, const struct policy *policy, enum gate_choice choice,
		       struct error *err);
/* The dry run if it is stale, the escape test's outcome, and task.preflight. */
int gates_check_host(struct arena *arena, const struct store *store, const struct run_spec *request,
		     enum gate_choice choice, struct error *err);
