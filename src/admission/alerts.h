/* alerts.command: runs outside the sandbox, with one event on its stdin, at a bounded rate. */
#pragma once

#include "admission/host_program.h"
#include "record/context.h"

enum {
	ALERTS_AT_ONCE = 16,
	ALERTS_PERIOD_MS = 2
};

struct alerts {
	struct context *context;
	struct host_program command;
	pid_t running[ALERTS_AT_ONCE];
	int64_t credit_from; /* on the steady clock */
	json_int_t suppressed;
	size_t failed;
	bool is_awaited;
};

/* Logs the event, and alerts. Takes over fields. An urgent one is sent whatever the rate. */
void alerts_record(struct alerts *alerts, const char *event, json_t *fields, bool is_urgent);
/* Returns how many still run. */
size_t alerts_reap(struct alerts *alerts);
/* At the end: adds a notice if any has failed, or still runs. */
void alerts_finish(struct alerts *alerts);
