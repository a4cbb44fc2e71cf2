/* alerts.command: runs outside the sandbox, with one event on its stdin, at a bounded rate. */
#pragma once

#include "record/audit.h"
#include "workspace/host_program.h"

enum {
	ALERTS_AT_ONCE = 16
};

struct alerts {
	struct host_program command;
	pid_t running[ALERTS_AT_ONCE];
	int64_t credit_from; /* on the steady clock */
	json_int_t suppressed;
	size_t failed;
};

/* A limit ends the run, so its alert is sent whatever the rate. */
void alerts_fire(struct alerts *alerts, const struct audit *audit, bool is_urgent);
/* Waits a little for those that still run. Returns a notice if any failed. */
const char *alerts_finish(struct arena *arena, struct alerts *alerts);
