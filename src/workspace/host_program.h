/* A command of the operator's that runs outside the sandbox, with one line of JSON on its stdin. */
#pragma once

#include "workspace/scan/plan.h"

struct host_program {
	const char *program; /* NULL without a command */
	const char *folder;
	string_list argv, env;
};

/* Refuses a command that the sandbox could change. key names it in the policy. */
int host_program_prepare(struct arena *arena, const struct plan *plan, const char *key,
			 const struct host_command *command, struct host_program *host,
			 struct error *err);
/* Returns its pid, which also names its process group, or -1. */
pid_t host_program_start(const struct host_program *host, const json_t *input);
/* Fails if the sandbox could write the file, or redirect the way to it. */
int host_program_check(struct arena *arena, const struct plan *plan, const char *path,
		       struct error *err);
/* Finds a program on the PATH, and refuses one that the sandbox could write. */
int host_program_find(struct arena *arena, const struct plan *plan, const char *name,
		      const char **path, struct error *err);
