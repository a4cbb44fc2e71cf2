/*
 * Ways to see attempts to go round the proxy, where cordon has not made the network namespace and
 * so has no filtered raw sockets in it. One of them is opened before the workload starts.
 */
#pragma once

#include "base/address.h"
#include "base/error.h"

struct direct_attempt {
	struct ip address;
	uint16_t port;
	bool is_udp;
	bool is_none;     /* what was read turned out to be no attempt */
	uint32_t unnamed; /* in place of the rest: so many were only counted */
};

struct direct_watcher {
	int fds[2]; /* one of them is readable when there may be an attempt; -1 for none */
	/* Returns false once there is no more. */
	bool (*take)(struct direct_attempt *attempt);
};

/* sink.c, on gVisor. It needs CAP_NET_ADMIN. */
int sink_open(struct direct_watcher *watcher, struct error *err);
/* connects.c, in an engine's container on Linux. */
int connects_start(struct direct_watcher *watcher, struct error *err);
