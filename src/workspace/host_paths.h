/* Whatever runs outside the sandbox must be out of its reach. */
#pragma once

#include "admission/host_program.h"
#include "workspace/scan/plan.h"

/* Refuses a command that the sandbox could change. key names it in the policy. */
int host_program_prepare(struct arena *arena, const struct plan *plan, const char *key,
			 const struct host_command *command, struct host_program *host,
			 struct error *err);
/* Fails if the sandbox could write the file, or redirect the way to it. */
int host_program_check(struct arena *arena, const struct plan *plan, const char *path,
		       struct error *err);
/* Finds a program on the PATH, and refuses one that the sandbox could write. */
int host_program_find(struct arena *arena, const struct plan *plan, const char *name,
		      const char **path, struct error *err);
