/* A new network namespace: loopback, and the means to see what tries to leave. */
#pragma once

#include <pthread.h>

#include "base/error.h"
#include "wire/message.h"

struct netns {
	pthread_t thread;
	int sockets[INIT_SOCKET_COUNT]; /* -1 for the IPv6 ones where the kernel has no IPv6 */
	int status;
	struct error err;
};

/* Making one is the slowest step of a start, so a thread does it while the mounts are made. */
int netns_begin(struct netns *netns, struct error *err);
/* Waits for that thread, and moves the caller into the namespace. */
int netns_enter(struct netns *netns, struct error *err);
