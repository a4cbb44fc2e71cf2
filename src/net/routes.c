#include "net/routes.h"

#include "wire/broker.h"
#include "wire/message.h"

enum {
	WIDEST_TRANSPARENT_RANGE = 1024
};

static const struct {
	const char *owner;
	bool is_brokered;
	size_t loopbacks; /* how many of the addresses below stand for localhost */
} kinds[] = {
	[ROUTE_MODEL] = { "cordon's way to the model", .is_brokered = true, .loopbacks = 1 },
	[ROUTE_SERVICE] = { "cordon's way to a service", .is_brokered = true, .loopbacks = 2 },
	[ROUTE_PROXY] = { "cordon's proxy" }, /* cordon-init listens there by itself */
	[ROUTE_GRANT] = { "a granted port of the host", .loopbacks = 2 },
};
static const char *const loopbacks[] = { "127.0.0.1", "::1" };

/* NULL stands for localhost. */
static struct net_entry entry_for(const struct host *host, uint16_t port)
{
	struct net_entry entry = { .kind = ENTRY_NAME, .first_port = port, .last_port = port };
	if (host && !host_is_localhost(host))
		entry.host = *host;
	else
		host_parse_text("localhost", &entry.host);
	return entry;
}

route_table routes_of(struct arena *arena, const struct policy *policy)
{
	route_table routes = { 0 };
	uint32_t number = MODEL_ROUTE;
	for (size_t index = 0; index < model_count(policy); index++)
		vec_push(arena, &routes,
			 (struct net_route){ ROUTE_MODEL,
					     entry_for(NULL, (uint16_t)(MODEL_PORT + index)),
					     (uint32_t)route_of_model(policy, index) });
	vec_each(service, &policy->services)
		vec_push(arena, &routes,
			 (struct net_route){ ROUTE_SERVICE,
					     entry_for(&service->url.host, service->url.port),
					     ++number });
	vec_push(arena, &routes, (struct net_route){ ROUTE_PROXY, entry_for(NULL, PROXY_PORT) });
	vec_each(entry, &policy->network.allow)
		vec_push(arena, &routes, (struct net_route){ ROUTE_GRANT, *entry });
	return routes;
}

const struct net_route *routes_find_brokered(const route_table *routes, const struct host *host,
					     uint16_t port)
{
	vec_each(route, routes)
		if (kinds[route->kind].is_brokered && net_entry_covers(&route->covers, host, port))
			return route;
	return NULL;
}

const char *routes_owner_of_port(const route_table *routes, uint16_t port)
{
	/* It is kept free even without a model. */
	if (port == MODEL_PORT)
		return kinds[ROUTE_MODEL].owner;
	vec_each(route, routes) {
		array_each(text, loopbacks) {
			struct ip address;
			ip_parse(*text, &address);
			struct host host = host_from_ip(&address);
			if (route->covers.kind != ENTRY_RANGE &&
			    net_entry_covers(&route->covers, &host, port))
				return kinds[route->kind].owner;
		}
	}
	return NULL;
}

static void listen_inside(struct channel *init, const struct net_entry *entry, const char *host)
{
	bool is_narrow = entry->last_port - entry->first_port < WIDEST_TRANSPARENT_RANGE;
	/* Port 0 gives the host its address inside, with no listener. */
	channel_post_message(
		init, MESSAGE_LISTEN, 0,
		(struct message){ { is_narrow ? entry->first_port : 0, entry->last_port }, host },
		-1);
}

void routes_announce(const route_table *routes, const struct host *name, struct channel *init)
{
	vec_each(route, routes) {
		const struct net_entry *entry = &route->covers;
		if (name) {
			if (net_entry_covers(entry, name, 0))
				listen_inside(init, entry, name->text);
		} else if (entry->kind == ENTRY_NAME && host_is_localhost(&entry->host)) {
			for (size_t i = 0;
			     i < ARRAY_LEN(loopbacks) && i < kinds[route->kind].loopbacks; i++)
				listen_inside(init, entry, loopbacks[i]);
		} else if (entry->kind != ENTRY_RANGE && entry->host.is_address) {
			listen_inside(init, entry, entry->host.text);
		}
	}
}
