/* What an agent is told, and how Claude Code is started. */
#pragma once

#include "policy/policy.h"

/* Its scope, as instructions. */
const char *agent_instructions(struct arena *arena, const struct policy *policy);
string_list claude_argv(struct arena *arena, const struct policy *policy, const char *prompt);
/* Adds those that the client must have, and takes the same names out of the policy's. */
void claude_fix_variables(struct arena *arena, struct policy *policy, string_list *variables);
