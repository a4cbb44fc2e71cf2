/* A supervisor's part as one member: it stands between its cordon-init and the hub. */
#pragma once

#include "net/egress.h"
#include "net/hub_link.h"

struct member_name {
	const char *name; /* in lower case */
	size_t member;
};

/* What a sandbox knows of the network that it is on. */
struct membership {
	size_t own;
	bool has_peers;
	VEC(struct member_name) names; /* its own first, and then of those that it reaches */
	uint64_t reaches;              /* a bit for each of those */
	/* Only for a peer. */
	const char *run; /* the main sandbox's */
	bool once;
	int link;
};
struct membership membership_of(struct arena *arena, const struct policy *policy, size_t own);

struct peering {
	struct context *context;
	struct egress *egress;
	struct channel *init;
	struct membership membership;
	struct channel hub; /* closed in a run that has no members */
	struct reader reader;

	bool may_begin, are_all_ready, is_dismissed; /* as the hub has said */
	struct port_set *ports;                      /* by member */
	uint64_t scans_owed; /* a bit for each member that cordon-init is to answer */
	uint64_t refreshing; /* a bit for each member that the hub is to answer for */
	VEC(struct waiter) waiters;
	VEC(int) callers; /* connections that wait for cordon-init to dial, by stream; or -1 */
};

/* Takes over link. */
void peering_open(struct peering *peering, struct membership membership, int link);
/* Once cordon-init runs. */
void peering_join(struct peering *peering);
void peering_tick(struct peering *peering, struct loop *loop);
void peering_watch(struct peering *peering, struct loop *loop);
void peering_tell(struct peering *peering, enum hub_message type, struct message message);
/* The others learn its ports first. */
void peering_tell_ready(struct peering *peering);

/* The member that this name or address stands for here, which may be its own, or -1. */
int peering_find(const struct peering *peering, const struct host *host);
/* Each of these answers once the member's ports are known anew. */
void peering_answer_lookup(struct peering *peering, size_t member, uint32_t stream);
void peering_answer_proxy(struct peering *peering, size_t member, uint16_t port, uint32_t stream);
/* Takes over fd. */
void peering_connect(struct peering *peering, size_t member, uint16_t port, int fd);
/* A MESSAGE_PORTS, or the MESSAGE_DIALLED for a MESSAGE_DIAL_FROM. */
int peering_handle(struct peering *peering, struct frame *frame, const struct message *message,
		   struct error *err);
void peering_close(struct peering *peering);
