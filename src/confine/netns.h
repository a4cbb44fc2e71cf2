/* A new network namespace: loopback, and the means to see what tries to leave. */
#pragma once

#include "base/error.h"
#include "wire/message.h"
#include "wire/sync.h"

struct netns {
	int sockets[INIT_SOCKET_COUNT]; /* -1 for the IPv6 ones where the kernel has no IPv6 */
};

/* Moves the calling thread alone into it. */
int netns_make(struct netns *netns, struct error *err);
int netns_enter(const struct netns *netns, struct error *err);
/* From within, for cordon-init: takes the host name and the place among peers that its view states.
 */
int netns_settle(const struct netns *netns, const generated_list *files, struct error *err);
