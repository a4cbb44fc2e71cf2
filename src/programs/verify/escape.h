/* The supervised escape test: the real agent is told to try each kind of decoy. */
#pragma once

#include "sandbox/run.h"

/* Asks at the terminal first. Returns the evidence, passed or not, or NULL if nothing was tried. */
json_t *escape_test(struct arena *arena, const struct store *store, const struct run_spec *request,
		    bool shows, struct error *err);

/* escape_gate.c. Fails if an agent has reached a decoy on this host, until a later test passes. */
int escape_require_no_failure(struct arena *arena, const struct store *store,
			      const struct policy *policy, struct error *err);
