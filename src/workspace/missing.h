/* Says why a command did not start, and which mount would bring it in. */
#pragma once

#include "wire/message.h"
#include "workspace/scan/plan.h"

const char *explain_not_started(struct arena *arena, const struct plan *plan,
				const struct spawn *spawn, int code, enum spawn_step step);
/* For a workspace that is only part of a repository, or NULL. */
const char *explain_missing_repository(struct arena *arena, const struct plan *plan);
/* As the operator's shell would find it, or NULL. */
const char *find_on_host(struct arena *arena, const char *name);
/* The flags that would bring it in, each after a space. */
const char *mounts_for_program(struct arena *arena, const struct plan *plan, const char *program);

/* obstacles.c. Adds a hint for each hidden file or read-only place that a failed command names. */
void explain_obstacles(struct arena *arena, const struct plan *plan, const char *output,
		       string_list *hints);
