/* Starting one command inside the sandbox. */
#pragma once

#include "wire/message.h"

struct spawn_failure {
	int code; /* errno */
	enum spawn_step step;
};

/* Raises this process's limit on open files. Commands still get the one that it started with. */
int command_widen_file_limit(void);
/* Returns the pid, which also names its process group, or -1 with *failure filled in. */
pid_t command_start(const struct spawn *spawn, const int stdio[3], struct spawn_failure *failure);
