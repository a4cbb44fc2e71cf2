/* The run's clock, and the timers that bring the supervisor back to it. */
#pragma once

#include <time.h>

#include "base/error.h"

struct sandbox;

struct alarms {
	timer_t timers[2];
	size_t count;
};

/* Before the command is sent, since the supervisor can be stopped at any moment after that. */
int deadline_start(struct sandbox *sandbox, struct error *err);
/* Once the sandbox is dead and its channel closed, so that the clean-up is not interrupted. */
void deadline_stop_interrupting(struct alarms *alarms);
void deadline_close(struct alarms *alarms);
