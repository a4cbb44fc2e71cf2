/* `image build --agent`: the policy's agent decides the steps of a set-up. */
#pragma once

#include "cli/cli.h"

/* Reads the specification, and checks what it can before anything is started. */
int setup_agent_check(const struct invocation *call, const char **specification, struct error *err);
/* Returns 0 once the agent has ended well, the status of its failure, or -1. */
int setup_agent_run(const struct invocation *call, const char *specification,
		    const struct run *setup, struct error *err);
