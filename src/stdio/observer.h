/* The output of an agent, which the supervisor takes in itself, so that it can act on it. */
#pragma once

#include "admission/alerts.h"
#include "workspace/workspace.h"

struct observer {
	string_list variables; /* for inside, as NAME=VALUE */
	json_t *facts;         /* for run.start */
	void (*handle)(struct observer *observer, int stream, struct slice bytes);
	/* While `handle` leaves this set, the loop reads no more, and calls `watch` instead. */
	bool is_busy;
	void (*watch)(struct observer *observer, struct loop *loop);
	/* Once all has been handled, and before the outcome is settled. */
	void (*end)(struct observer *observer);
	/* Adds its further descriptors, in every phase after the launch. */
	void (*attend)(struct observer *observer, struct loop *loop);
	/* If `end` sets this, the loop runs until it is cleared. `settle` is called in any case. */
	bool is_awaited;
	void (*settle)(struct observer *observer);
	int pipes[3]; /* by stream; -1 for none */
	struct capture captures[3];
	json_t *permitted; /* its keys: the tool calls that the rules have let run */
	/* Set by the launch. */
	struct context *context;
	struct alerts *alerts;
	struct workspace *workspace;
};

/* Puts its own pipes in the place of inner's stdout and stderr. */
int observer_open(struct observer *observer, int inner[3], size_t capture_size, struct error *err);
void observer_watch(struct observer *observer, struct loop *loop);
/* Once nothing runs. */
void observer_finish(struct observer *observer);
