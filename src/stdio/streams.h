/* The stdin, stdout and stderr of a run's one command. */
#pragma once

#include "stdio/console.h"
#include "stdio/dialog.h"
#include "stdio/observer.h"
#include "stdio/relay.h"

struct streams {
	struct context *context;
	struct console console;
	struct dialog dialog;
	struct relay *relay;       /* NULL for a sandbox that takes requests */
	struct observer *observer; /* of an agent, or NULL */
	int inner[3];              /* the workload's ends, until they are sent */
};

int streams_open(struct streams *streams, const struct identity *owner, size_t capture_size,
		 bool is_tunnelled, struct error *err);
void streams_watch(struct streams *streams, struct loop *loop);
/* Ends the run if a stream has passed its limit, or failed. Returns whether all output is out. */
bool streams_check(struct streams *streams);
/* Once nothing runs, and the output has been waited for: gives the result what was captured. */
void streams_finish(struct streams *streams);
