/* One autonomous run: the gates before it, the agent in its sandbox, and the judge afterwards. */
#pragma once

#include "sandbox/run.h"

enum {
	LONGEST_PROMPT = 100 << 10
};

enum gate_choice {
	GATES_FOR_COMMANDS, /* a batch in which no task has a prompt */
	GATES_FOR_AGENT,
	GATES_FOR_ESCAPE_TEST
};

/* gates.c. The first reads only the policy. */
int gates_check_policy(struct arena *arena, const struct policy *policy, enum gate_choice choice,
		       struct error *err);
/* The dry run if it is stale, the escape test's outcome, and task.preflight. It calls no model. */
int gates_check_host(struct arena *arena, const struct store *store, const struct run_spec *request,
		     enum gate_choice choice, struct error *err);

/*
 * agent.c. Like sandbox_run, and so once for each process; request.argv is left out. Returns the
 * result as `--json` prints it, and its exit status. The notices for stderr go to *notices.
 */
json_t *agent_run(struct arena *arena, const struct store *store, struct run_spec request,
		  const char *prompt, int *status, string_list *notices);
/* view.c. The same, but it says the notices and the reason, and with shows, prints the transcript.
 */
json_t *agent_run_in_view(struct arena *arena, const struct store *store, struct run_spec request,
			  const char *prompt, bool shows, int *status);
