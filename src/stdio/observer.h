/* The output of an agent, which the supervisor reads itself, so that it can act on it. */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "record/capture.h"

struct sandbox;

struct observer {
	string_list variables; /* for inside, as NAME=VALUE */
	json_t *facts;         /* for run.start */
	void (*handle)(struct sandbox *sandbox, int stream, struct slice bytes);
	/* Once all has been heard, and before the outcome is settled. */
	void (*end)(struct sandbox *sandbox);

	int pipes[3]; /* by stream; -1 for none */
	struct capture captures[3];
	json_t *permitted; /* its keys: the tool calls that the gateway has let run */
};

/* Without an observer, each of these does nothing. */
/* Takes the place of the relay's stdout and stderr. */
int observing_open(struct sandbox *sandbox, struct error *err);
int observing_fd(const struct sandbox *sandbox, int stream);
/* Returns whether there was anything. */
bool observing_serve(struct sandbox *sandbox);
void observing_finish(struct sandbox *sandbox);
