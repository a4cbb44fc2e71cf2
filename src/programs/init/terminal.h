/* The private terminal that a command gets, and the copying between it and the supervisor. */
#pragma once

#include <poll.h>

#include "wire/message.h"

struct flow {
	int from, to;
	size_t start, end;
	char bytes[16384];
	bool feeds_gvisor;   /* it leads to a terminal of that kernel */
	cc_t signal_keys[3]; /* that were set aside there */
};

struct terminal {
	int master; /* -1 without a terminal */
	int slave;
	struct flow input, output;
};

void terminal_init(struct terminal *terminal);
/* Replaces the descriptors that spawn marks with the new terminal, and keeps the old ones. */
int terminal_open(struct terminal *terminal, const struct spawn *spawn, int stdio[3]);
void terminal_resize(const struct terminal *terminal, uint32_t rows, uint32_t columns);
struct pollfd flow_interest(const struct flow *flow);
void flow_advance(struct flow *flow);
/* Passes on what is left, once nothing can write any more. */
void terminal_drain(struct terminal *terminal);
/* Whether a wait's result is a stop of that process. gVisor names any one of its threads. */
bool is_stop_of(pid_t process, pid_t waited, int status);
