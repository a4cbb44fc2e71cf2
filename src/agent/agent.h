/* One autonomous run: the agent in its sandbox, and the judge afterwards. */
#pragma once

#include "sandbox/run.h"

enum {
	LONGEST_PROMPT = 100 << 10
};

/*
 * agent.c. Like sandbox_run, and so once for each process; request.argv is left out. Returns the
 * result as `--json` prints it, and its exit status. The notices for stderr go to *notices.
 */
json_t *agent_run(struct arena *arena, const struct store *store, struct run_spec request,
		  const char *prompt, int *status, string_list *notices);
/* The same for request.argv, a plain command, and the policy's judge if it has one. */
json_t *command_run_judged(struct arena *arena, const struct store *store, struct run_spec request);
/* view.c. The same, but it prints the notices and the reason, and with shows the transcript. */
json_t *agent_run_in_view(struct arena *arena, const struct store *store, struct run_spec request,
			  const char *prompt, bool shows, int *status);
