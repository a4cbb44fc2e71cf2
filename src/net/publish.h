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
		uint16_t port;
	} inbound[PENDING_INBOUND];
	uint32_t accepted, joined;
};

int publish_open(struct publishing *publishing, const route_table *routes, struct error *err);
int publish_port(struct publishing *publishing, const route_table *routes,
		 const struct published_port *port, struct error *err);
/* For routes that are to replace those with which the ports were opened. */
int publish_check_routes(const struct publishing *publishing, const route_table *routes,
			 struct error *err);
/* Closes that port of the host, and cuts its connections. Returns whether it was open. */
bool publish_withdraw(struct publishing *publishing, uint16_t port);
void publish_watch(struct publishing *publishing, struct loop *loop);
/* A MESSAGE_DIALLED. */
int publish_join(struct publishing *publishing, struct frame *frame, struct error *err);
void publish_close(struct publishing *publishing);
