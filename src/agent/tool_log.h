/* An agent's tool calls in the audit log: its commands with their status, and the findings. */
#pragma once

#include "agent/transcript.h"
#include "stdio/observer.h"

struct tool_log {
	json_t *start; /* run.start, once it is needed */
	json_t *open;  /* by id, the calls that have no answer yet */
	json_int_t calls, findings;
};

void tool_log_take(struct tool_log *log, struct observer *observer, struct arena *arena,
		   const struct act *act);
void tool_log_close(struct tool_log *log);
