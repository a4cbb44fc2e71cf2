/* What is laid over the judge's copy of the workspace: the agent's work, and then its own files. */
#pragma once

#include "sandbox/run.h"
#include "workspace/view/compare.h"

struct judge_inputs {
	struct arena *arena;
	const struct policy *policy;
	struct stage work; /* the agent's; its tree is -1 if nothing changed */
	struct comparison changes;
	int original, own;      /* the workspace, and agent.judge.files or -1 */
	const seed_list *given; /* to the agent */
	string_list scripts;    /* the check, below the workspace */
	const char *module;     /* or where its module would be there, or NULL */
	seed_list seeds;
	enum cause fault; /* after a failure: whose it is */
};
#define NO_JUDGE_INPUTS ((struct judge_inputs){ .work = NO_STAGE, .original = -1, .own = -1 })

/* Set arena, policy and given first. */
int judge_inputs_gather(struct judge_inputs *inputs, const struct sandbox *sandbox,
			struct error *err);
void judge_inputs_close(struct judge_inputs *inputs);
