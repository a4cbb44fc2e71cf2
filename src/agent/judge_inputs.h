/* What is laid over the judge's copy of the workspace: the agent's work, and then its own files. */
#pragma once

#include "sandbox/run.h"
#include "workspace/view/compare.h"

struct judge_inputs {
	struct arena *arena;
	const struct policy *policy;
	struct stage work; /* the agent's; its tree is -1 if nothing changed */
	struct comparison changes;
	int original, own; /* the workspace, and agent.judge.files or -1 */
	seed_list seeds;
	enum cause fault; /* after a failure: whose it is */
};
#define NO_JUDGE_INPUTS ((struct judge_inputs){ .work = NO_STAGE, .original = -1, .own = -1 })

/* Set arena and policy first. */
int judge_inputs_gather(struct judge_inputs *inputs, const struct sandbox *sandbox,
			struct error *err);
void judge_inputs_close(struct judge_inputs *inputs);
/* Fails if agent.judge.files is no folder that can be read. */
int judge_check_files(const struct policy *policy, struct error *err);
/* The word of the judge's argv that is the check itself: its program, or an interpreter's script.
 */
const char *judge_script(const struct policy *policy);
