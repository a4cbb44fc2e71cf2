/* The connections that cordon-egress asks about. It dials only what an answer names. */
#pragma once

#include "net/broker.h"
#include "net/connection_log.h"
#include "net/egress.h"
#include "net/peering.h"
#include "net/routes.h"

/* Connections that were logged ahead, for cordon-egress to make without asking. */
struct lease {
	struct connection_entry next;
	int left;
	int64_t given_at;
};

struct connections {
	struct admission *admission;
	const route_table *routes;
	struct egress *egress;
	struct broker_link *broker;
	struct peering *peering;
	string_list *hints; /* for the operator, if the command fails */

	VEC(struct connection_slot *) slots; /* by cordon-egress's number for each */
	struct connection_log log;
	unsigned questions;
	bool has_met_idle_target;
	int64_t next_turn_us; /* under network.max_rate */
	struct connection_entry latest;
	int64_t latest_at;
	unsigned streak;        /* of connections like the latest */
	struct lease leases[4]; /* by serial; an older one may still be in use */
	uint64_t lease_serial;
};

/* For struct egress. */
int connections_handle(void *connections, const struct frame *frame, const struct message *message,
		       struct error *err);
/* For an entry that the policy has just lost: ends what no other allows. */
void connections_cut(struct connections *all, const struct net_entry *lost);
/* Once cordon-egress has ended: logs those that it has not reported. */
void connections_finish(struct connections *all);
