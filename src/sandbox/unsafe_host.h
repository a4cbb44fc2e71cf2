/* The escape hatch: a command on the host, with no boundary, after a person has confirmed it. */
#pragma once

#include "sandbox/run.h"

void run_on_host(struct arena *arena, const struct store *store, const struct run_spec *request,
		 struct result *result);
