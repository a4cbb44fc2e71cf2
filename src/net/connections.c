/* Each connection that cordon-egress asks about: the decision, and its two lines in the log. */
#include "base/text.h"
#include "base/units.h"
#include "sandbox/sandbox.h"

enum {
	MOST_LOGGED_CONNECTIONS = 100000,
	MOST_TOTALLED_TARGETS = 10000,
	LONGEST_REPORTED_TEXT = 700,
	MOST_NOTICES = 10,
	MOST_HINTS = 4,
	BUSY_STREAK = 32
};

static const char *const via_names[] = { "connect", "http", "socks5", "transparent" };

void connection_deny(struct sandbox *sandbox, uint32_t id, struct net_decision decision)
{
	auto_arena struct arena arena = { 0 };
	struct connection *connection = &sandbox->network.slots[id];
	struct denial denial =
		denial_of(&arena, DENIAL_CONNECTION, &connection->host, connection->port, decision);
	const char *text = arena_printf(&arena, "%s is denied: %s.", denial.target, denial.why);
	if (denial.grant)
		text = arena_printf(&arena,
				    "%s\nThe operator can grant it with --allow %s, or with this "
				    "line in the policy:\n"
				    "network: {allow: [\"%s\"]}",
				    text, text_shell_word(&arena, denial.grant), denial.grant);
	connection->state = CONNECTION_FREE;
	record_denial(sandbox, denial, via_names[connection->via], true);
	egress_post(sandbox, EGRESS_DENY, id, (struct message){ .text = text }, -1, -1);
}

static json_t *describe_connection(const struct connection *connection)
{
	return json_pack("{sIsssiss}", "connection", connection->number, "host",
			 connection->host.text, "port", connection->port, "via",
			 via_names[connection->via]);
}

/* Past that many targets, the rest share the totals of "*". */
static json_t *totals_of(const struct network *network, const struct connection *connection)
{
	json_t *totals = json_object_get(
		network->totals, authority_format(&connection->host, connection->port).text);
	return totals ? totals : json_object_get(network->totals, "*");
}

/* The log must stay bounded, so in the end only a new target gets a line before it is dialled. */
static bool record_opening(struct sandbox *sandbox, struct connection *connection)
{
	struct network *network = &sandbox->network;
	connection->number =
		network->connections < MOST_LOGGED_CONNECTIONS ? ++network->connections : 0;
	if (!connection->number) {
		network->totals = network->totals ? network->totals : json_object();
		if (totals_of(network, connection))
			return true;
		if (json_object_size(network->totals) < MOST_TOTALLED_TARGETS)
			json_put(network->totals,
				 authority_format(&connection->host, connection->port).text,
				 json_pack("{sssi}", "host", connection->host.text, "port",
					   connection->port));
		else
			json_put(network->totals, "*", json_pack("{sssn}", "host", "*", "port"));
	}
	return sandbox_record(sandbox, "net.open", describe_connection(connection));
}

/* Before anything leaves the host, a query to the resolver included. */
static bool put_on_record(struct sandbox *sandbox, uint32_t id)
{
	struct connection *connection = &sandbox->network.slots[id];
	if (connection->state != CONNECTION_FREE || record_opening(sandbox, connection))
		return true;
	connection_deny(sandbox, id,
			(struct net_decision){ .why = "the audit log cannot take another record" });
	return false;
}

static uint64_t wait_for_turn(struct sandbox *sandbox)
{
	uint64_t rate = rules_of(sandbox)->max_rate.value;
	int64_t now = steady_clock_ms() * 1000, *next = &sandbox->network.next_turn_us;
	int64_t turn = *next > now ? *next : now;
	*next = rate ? turn + (int64_t)(1000000 / rate) : 0;
	return (uint64_t)(turn - now) / 1000;
}

static struct lease *lease_at(struct network *network, uint64_t serial)
{
	return &network->lease[serial % ARRAY_LEN(network->lease)];
}

/*
 * Asking costs a busy target more than dialling does, so its next connections are logged in one
 * line ahead of time. Returns the serial under which they may be made, or 0.
 */
static uint64_t let_stand(struct sandbox *sandbox, const struct connection *connection)
{
	struct network *network = &sandbox->network;
	const struct lease *current = lease_at(network, network->lease_serial);
	const struct connection *latest = &network->latest;
	int64_t now = steady_clock_ms();
	bool is_alike = latest->port == connection->port && latest->via == connection->via &&
			text_equal(latest->host.text, connection->host.text);
	network->streak =
		is_alike && now - network->latest_at < EGRESS_LEASE_MS ? network->streak + 1 : 0;
	network->latest = *connection;
	network->latest_at = now;
	if (network->streak < BUSY_STREAK || connection->is_approved ||
	    rules_of(sandbox)->max_rate.value ||
	    (current->left && now - current->given_at < EGRESS_LEASE_MS))
		return 0;

	struct lease fresh = { *connection, EGRESS_LEASE_COUNT, now };
	if (connection->number) {
		fresh.next.number = network->connections + 1;
		network->connections += EGRESS_LEASE_COUNT;
		json_t *fields = describe_connection(&fresh.next);
		json_put(fields, "at_most", json_integer(EGRESS_LEASE_COUNT));
		if (!sandbox_record(sandbox, "net.open", fields))
			return 0;
	}
	*lease_at(network, ++network->lease_serial) = fresh;
	return network->lease_serial;
}

static bool take_from_lease(struct network *network, uint64_t serial, struct connection *connection)
{
	struct lease *lease = lease_at(network, serial);
	if (connection->state != CONNECTION_FREE ||
	    network->lease_serial - serial >= ARRAY_LEN(network->lease) || lease->left == 0)
		return false;
	*connection = lease->next;
	lease->next.number += lease->next.number != 0;
	lease->left--;
	return true;
}

/* text is the addresses to dial, or for EGRESS_CHAIN the host to ask the parent for. */
static void allow(struct sandbox *sandbox, uint32_t id, const struct net_entry *entry,
		  enum egress_message type, const char *text, int64_t until)
{
	struct connection *connection = &sandbox->network.slots[id];
	if (!put_on_record(sandbox, id))
		return;
	int64_t left = until - wall_clock_ms();
	uint64_t delay = wait_for_turn(sandbox), lifetime = !until     ? 0
							    : left > 0 ? (uint64_t)left
								       : 1;
	connection->state = CONNECTION_OPEN;
	egress_post(sandbox, type, id,
		    (struct message){
			    { entry->raw, delay, lifetime, let_stand(sandbox, connection) }, text },
		    -1, -1);
}

static struct net_decision decide_connection(struct arena *arena, const struct sandbox *sandbox,
					     const struct connection *connection, int64_t now)
{
	static const struct net_entry approved = { .kind = ENTRY_NAME };
	struct net_decision decision =
		decide_net(arena, rules_of(sandbox), &connection->host, connection->port, now);
	if (decision.grantable && connection->is_approved)
		decision.entry = &approved;
	return decision;
}

/* A public address may serve many names, and the check of the name then keeps them apart. */
static const char *refuse_service_address(struct arena *arena, const struct sandbox *sandbox,
					  const struct connection *connection,
					  const struct net_entry *entry, const struct ip *address)
{
	struct ip plain = address_within(address);
	const struct service *service = broker_service_at(sandbox, &plain, connection->port);
	if (!service || (!connection->host.is_address && !entry->raw &&
			 classify_address(address) == ADDRESS_PUBLIC))
		return NULL;
	return arena_printf(arena,
			    "it leads to the address of services.%s, which is reached only as %s",
			    service->name, service->url.text);
}

/* Every address is checked, and only those that pass are dialled. */
static void allow_addresses(struct sandbox *sandbox, uint32_t id, const char *addresses,
			    bool is_fixed)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf passed = { 0 };
	const struct network_policy *rules = rules_of(sandbox);
	const struct connection *connection = &sandbox->network.slots[id];
	int64_t now = wall_clock_ms();
	struct net_decision decision = decide_connection(&arena, sandbox, connection, now);
	const char *refusal = decision.entry ? "it leads to no address" : decision.why;
	int64_t until = decision.entry ? decision.entry->grant.until : 0;
	bool all_loopback = true;
	char *rest = arena_strdup(&arena, addresses);
	for (struct ip ip; decision.entry && rest && ip_parse(strsep(&rest, " "), &ip);) {
		const char *why =
			refuse_answer(&arena, rules, &ip, connection->port, is_fixed, now);
		struct host address = host_from_ip(&ip);
		why = why ? why
			  : refuse_service_address(&arena, sandbox, connection, decision.entry,
						   &ip);
		refusal = why ? why : refusal;
		if (why)
			continue;
		buf_printf(&passed, "%s%s", passed.len ? " " : "", address.text);
		enum address_class class = classify_address(&ip);
		all_loopback &= class == ADDRESS_LOOPBACK;
		/* The address has a grant of its own, which may end sooner. */
		if (!is_fixed && class != ADDRESS_PUBLIC) {
			int64_t own = decide_net(&arena, rules, &address, connection->port, now)
					      .entry->grant.until;
			until = own && (!until || own < until) ? own : until;
		}
	}
	/* A parent proxy's loopback is not this host's. */
	bool chained = rules->parent_proxy.port && !all_loopback;
	if (passed.len && decision.entry)
		allow(sandbox, id, decision.entry, chained ? EGRESS_CHAIN : EGRESS_DIAL,
		      passed.data, until);
	else
		connection_deny(sandbox, id, (struct net_decision){ .why = refusal });
}

static void divert(struct sandbox *sandbox, uint32_t id, int route)
{
	int ends[2];
	if (channel_is_congested(&sandbox->broker.channel) ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
		connection_deny(sandbox, id,
				(struct net_decision){
					.why = "the broker has no room for another connection" });
		return;
	}
	broker_carry(sandbox, route, ends[0]);
	egress_post(sandbox, EGRESS_DIVERT, id, (struct message){ 0 }, ends[1], -1);
}

void connection_answer(struct sandbox *sandbox, uint32_t id)
{
	auto_arena struct arena arena = { 0 };
	const struct network_policy *rules = rules_of(sandbox);
	struct connection *connection = &sandbox->network.slots[id];
	const struct host *host = &connection->host;
	struct net_decision decision =
		decide_connection(&arena, sandbox, connection, wall_clock_ms());
	const struct ip *fixed = host->is_address ? &host->address : fixed_address_of(rules, host);
	int route = broker_route_at(sandbox->spec->policy, host, connection->port);
	if (route >= 0) {
		divert(sandbox, id, route);
	} else if (!decision.entry) {
		unknown_host_ask(sandbox, id, decision);
	} else if (host_is_localhost(host) && decision.entry->kind == ENTRY_NAME) {
		/* A client's choice between the two says nothing about where the host's server
		 * listens. */
		allow_addresses(sandbox, id, "127.0.0.1 ::1", true);
	} else if (fixed) {
		allow_addresses(sandbox, id, host_from_ip(fixed).text, true);
	} else if (rules->parent_proxy.port) {
		allow(sandbox, id, decision.entry, EGRESS_CHAIN, host->text,
		      decision.entry->grant.until);
	} else if (put_on_record(sandbox, id)) {
		connection->state = CONNECTION_RESOLVING;
		egress_post(sandbox, EGRESS_RESOLVE, id, (struct message){ 0 }, -1, -1);
	}
}

static void add_to(json_t *object, const char *key, uint64_t amount)
{
	uint64_t sum = (uint64_t)json_integer_value(json_object_get(object, key)) +
		       (amount & (UINT64_MAX >> 8));
	json_put(object, key, json_integer((json_int_t)(sum & INT64_MAX)));
}

static void record_closing(struct sandbox *sandbox, uint32_t id, const struct message *message)
{
	struct connection *connection = &sandbox->network.slots[id];
	const char *space = strchrnul(message->text, ' '), *error = *space ? space + 1 : space;
	json_t *fields = connection->number ? describe_connection(connection)
					    : totals_of(&sandbox->network, connection);
	add_to(fields, "bytes_sent", message->number[0]);
	add_to(fields, "bytes_received", message->number[1]);
	add_to(fields, "duration_ms", message->number[2]);
	if (sandbox->network.finishing && connection->state == CONNECTION_OPEN && *error &&
	    message->number[0] && sandbox->notices.len < MOST_NOTICES)
		vec_push(sandbox->arena, &sandbox->notices,
			 arena_printf(sandbox->arena, "%s: %s",
				      authority_format(&connection->host, connection->port).text,
				      error));
	/* A client that knows of no proxy sees only a reset. */
	if (connection->via == VIA_TRANSPARENT && *error && !message->number[0] &&
	    sandbox->plan.hints.len < MOST_HINTS && !list_has(&sandbox->plan.hints, error))
		vec_push(sandbox->arena, &sandbox->plan.hints, arena_strdup(sandbox->arena, error));
	connection->state = CONNECTION_FREE;
	if (!connection->number) {
		add_to(fields, "connections", 1);
		return;
	}
	struct host address;
	bool was_dialled = host_parse(
		(struct slice){ (const uint8_t *)message->text, (size_t)(space - message->text) },
		&address);
	json_put(fields, "address", json_text(was_dialled ? address.text : NULL));
	json_put(fields, "error", json_text(*error ? error : NULL));
	sandbox_record(sandbox, "net.allow", fields);
}

void network_record_totals(struct sandbox *sandbox)
{
	const char *target;
	json_t *totals;
	for (uint32_t id = 0; id < sandbox->network.ids_used; id++)
		if (sandbox->network.slots[id].state != CONNECTION_FREE)
			record_closing(
				sandbox, id,
				&(struct message){ .text = " cordon-egress ended first, so the "
							   "bytes are unknown" });
	json_object_foreach(sandbox->network.totals, target, totals)
		sandbox_record(sandbox, "net.allow", json_incref(totals));
}

static void record_misuse(struct sandbox *sandbox, const struct connection *connection,
			  const struct frame *frame, const struct message *message)
{
	auto_arena struct arena arena = { 0 };
	struct host claimed;
	uint16_t port;
	struct authority_text target = authority_format(&connection->host, connection->port);
	bool is_open = connection->state == CONNECTION_OPEN;
	if (frame->type == EGRESS_WRONG_NAME && is_open && read_target(message, &claimed, &port)) {
		const char *why =
			arena_printf(&arena,
				     "it was the %s on a connection to %s; only an entry "
				     "with raw: true allows that",
				     message->number[1] ? "TLS name" : "Host", target.text);
		record_denial(sandbox,
			      denial_of(&arena, DENIAL_CONNECTION, &claimed, port,
					(struct net_decision){ .why = why }),
			      via_names[connection->via], true);
		return;
	}
	record_denial(sandbox,
		      (struct denial){ DENIAL_MALFORMED, is_open ? connection->host.text : "",
				       is_open ? connection->port : 0,
				       is_open ? target.text : "the proxy", message->text },
		      is_open ? via_names[connection->via] : "proxy", false);
}

int network_handle_egress(struct sandbox *sandbox, const struct frame *frame,
			  const struct message *message, struct error *err)
{
	if (frame->type == EGRESS_FAILED)
		return fail(err, "it cannot start: %s", message->text);
	if (frame->stream >= EGRESS_MAX_CONNECTIONS || frame->fd_count ||
	    (frame->type != EGRESS_RESOLVED && strlen(message->text) > LONGEST_REPORTED_TEXT))
		return fail(err, "it sent a malformed frame");
	struct connection *connection = &sandbox->network.slots[frame->stream];
	if (frame->stream >= sandbox->network.ids_used)
		sandbox->network.ids_used = frame->stream + 1;
	if (frame->type == EGRESS_REPEATED &&
	    take_from_lease(&sandbox->network, message->number[0], connection))
		return 0;
	if (frame->type == EGRESS_ASK && connection->state == CONNECTION_FREE &&
	    message->number[1] < VIA_COUNT &&
	    read_target(message, &connection->host, &connection->port) && connection->port) {
		connection->via = (enum via)message->number[1];
		connection->is_approved = false;

		connection_answer(sandbox, frame->stream);
	} else if (frame->type == EGRESS_RESOLVED && connection->state == CONNECTION_RESOLVING) {
		allow_addresses(sandbox, frame->stream, message->text, false);
	} else if (frame->type == EGRESS_CLOSED) {
		/* A denial may have crossed it on the way. */
		if (connection->state > CONNECTION_ASKING)
			record_closing(sandbox, frame->stream, message);
	} else if (frame->type == EGRESS_WRONG_NAME || frame->type == EGRESS_MALFORMED) {
		record_misuse(sandbox, connection, frame, message);
	} else {
		return fail(err, "it sent a frame of type %u out of order", frame->type);
	}
	return 0;
}
