/* A command of the operator's that runs outside the sandbox, with one line of JSON on its stdin. */
#pragma once

#include <sys/types.h>

#include "base/json.h"

struct host_program {
	const char *program; /* NULL without a command */
	const char *folder;
	string_list argv, env;
};

/* Returns its pid, which also names its process group, or -1. */
pid_t host_program_start(const struct host_program *host, const json_t *input);
