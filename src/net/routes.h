/* The places that a connection from inside can lead to, in the order in which they are tried. */
#pragma once

#include "policy/policy.h"
#include "wire/channel.h"

enum route_kind {
	ROUTE_MODEL,
	ROUTE_SERVICE,
	ROUTE_PROXY,
	ROUTE_GRANT, /* an entry of network.allow. Each connection is still decided on its own. */
};

struct net_route {
	enum route_kind kind;
	struct net_entry covers;
	uint32_t number; /* by which cordon-broker knows it */
};
typedef VEC(struct net_route) route_table;

route_table routes_of(struct arena *arena, const struct policy *policy);
/* The route by which cordon-broker serves the target, or NULL. With port 0, any port will do. */
const struct net_route *routes_find_brokered(const route_table *routes, const struct host *host,
					     uint16_t port);
/* What cordon itself serves at that port of the sandbox's loopback, in words; or NULL. */
const char *routes_owner_of_port(const route_table *routes, uint16_t port);
/* Has cordon-init listen for the routes to this name or, with NULL, for those to an address. */
void routes_announce(const route_table *routes, const struct host *name, struct channel *init);
