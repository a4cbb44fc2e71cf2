/* Which host folders may be agent.judge.files. All of one goes into the judge's sandbox. */
#pragma once

#include "policy/policy.h"

/* It must be a folder that could be granted, and hold no credential of the broker's. */
int judge_check_files(const char *state_path, const struct policy *policy, struct error *err);
/* A task has less say than a policy: it cannot name what that rules out or would hide. */
int judge_check_tasks_files(const struct policy *policy, struct error *err);
