/* A long-lived sandbox, whose supervisor is a child of this process. */
#pragma once

#include "sandbox/run.h"

struct started {
	struct run run;
	pid_t supervisor; /* 0 once it has been waited for */
	int lifeline;     /* closing it ends an attached sandbox */
};
#define NO_STARTED ((struct started){ .run = NO_RUN, .lifeline = -1 })

/* Returns once it takes requests. Unless spec.is_attached, it outlives this process. */
int start_sandbox(struct arena *arena, const struct store *store, struct run_spec spec,
		  struct started *started, struct error *err);
/* Returns the supervisor's wait status, or -1. */
int started_wait(struct started *started);
/* Ends an attached sandbox, and waits for it. */
void started_finish(struct started *started);
/* The same, and closes its folder. */
void started_close(struct started *started);

/* The notices and the reason, on stderr. */
void report_ending(struct arena *arena, const struct run_spec *request, const struct result *result,
		   string_list notices);
