/* network.publish: a port on the host's loopback that leads to one inside. */
#pragma once

#include "net/egress.h"
#include "net/routes.h"

enum {
	PENDING_INBOUND = 64
};

struct publishing {
	struct context *context;
	struct egress *egress;
	struct channel *init;
	VEC(struct published_listener) listeners;
	/* Connections from the host, which wait for cordon-init to dial inside. */
	struct inbound_connection {
		int fd;
		int64_t until;
	} inbound[PENDING_INBOUND];
	uint32_t accepted, joined;
};

int publish_open(struct publishing *publishing, const route_table *routes, struct error *err);
void publish_watch(struct publishing *publishing, struct loop *loop);
/* A MESSAGE_DIALLED. */
int publish_join(struct publishing *publishing, struct frame *frame, struct error *err);
void publish_close(struct publishing *publishing);
