/*
 * The process above one command of the gateway. Orphans fall to it, so that the command's whole
 * tree stays known, and it lasts as long as any of them.
 */
#pragma once

#include <signal.h>

#include "programs/init/command.h"

/* Carries, as its value, a signal to pass on to the command. */
#define SUBREAPER_SIGNAL SIGRTMIN
/* Its value has the rows of a terminal in its upper half, and the columns in its lower. */
#define RESIZE_SIGNAL (SUBREAPER_SIGNAL + 1)

/* Written once, in one piece, when the command has ended or could not start. */
struct subreaper_report {
	uint32_t stream;
	bool has_started, has_survivors;
	int wait_status;
	struct spawn_failure failure;
	bool is_early; /* it only tells of the start, and another follows */
	bool stays;    /* for another request, since this one has left it as it was */
};

/* In a new child of cordon-init, with every signal blocked. Later requests come on `orders`, and so
 * does the first if spawn is NULL. */
_Noreturn void subreaper_run(struct spawn *spawn, const int stdio[3], uint32_t stream, int reports,
			     int orders);
