/* One direction of a connection. It reads only once all is sent, so memory is bounded. */
#pragma once

#include "base/buf.h"

/* A socket whose readiness is reported by edge, and remembered until a call says otherwise. */
struct end {
	int fd;
	bool readable, writable;
	struct event *event;
};

struct flow {
	struct end *from, *to;
	struct buf out; /* goes before anything in the pipe */
	int pipe[2];    /* borrowed while it holds bytes */
	size_t in_pipe;
	uint64_t total;
	bool is_bulk; /* so much is coming that a pipe pays */
	bool ended;   /* the sender has no more */
	bool cut;     /* and it ended with a reset */
	bool broken;  /* the receiver takes no more */
	bool shut;
};

/* Whether the socket is ready for that poll event, with no error or hang-up. */
bool ready_now(int fd, short event);

/* Returns whether nothing is left waiting. */
bool flow_flush(struct flow *flow);
/* Both return how many bytes they took from the sender. */
size_t flow_take(struct flow *flow, uint64_t most);
size_t flow_read(struct flow *flow, struct buf *inbox);
void flow_release(struct flow *flow);
