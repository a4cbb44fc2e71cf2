/* agent.judge: a check in a fresh sandbox, on the originals, its own files and the agent's work. */
#pragma once

#include "sandbox/run.h"

/* In cordon's state: blank folders, each the workspace of one run. */
#define BLANKS_FOLDER "blanks"

/* Only a staged workspace outlasts its sandbox, so an empty one is staged from a blank folder. */
int judge_prepare(struct arena *arena, const struct store *store, struct policy *policy,
		  struct error *err);
/* The policy with no model, hosts, named home or rules on commands. */
struct policy policy_for_checks(const struct policy *policy);
/* The number on the last line, or null. */
json_t *judge_score(const char *output);
/* Amends the run's record and result. Returns the exit status that then holds. */
int judge_run(struct arena *arena, const struct store *store, const struct run_spec *agent,
	      const struct sandbox *sandbox, json_t *result);
