/* The cordon-egress process, which is started when the first connection needs it. */
#pragma once

#include "net/link.h"
#include "record/context.h"
#include "wire/egress.h"

struct egress {
	struct context *context;
	struct link link;
	bool was_started, is_finishing;
	int (*handle)(void *user, const struct frame *frame, const struct message *message,
		      struct error *err);
	void *user;
};

void egress_init(struct egress *egress, struct context *context);
/* egress_post does this if nothing has yet. */
int egress_start(struct egress *egress, struct error *err);
/* Takes over the descriptors, which may be -1. */
void egress_post(struct egress *egress, enum egress_message type, uint32_t stream,
		 struct message message, int first_fd, int second_fd);
/* It is to deliver what the sandbox has sent, within that time, and then end. */
void egress_ask_to_finish(struct egress *egress, uint64_t delivery_ms);
/* A grant's `until` as cordon-egress takes it: the ms that are left, or 0 for no end. */
uint64_t egress_lifetime(int64_t until);
