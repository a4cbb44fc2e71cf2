#include "net/connections.h"

#include "base/text.h"
#include "base/units.h"
#include "net/violations.h"
#include "rules/evaluate.h"

enum {
	LONGEST_REPORTED_TEXT = 700,
	MOST_NOTICES = 10,
	MOST_HINTS = 4,
	MOST_QUESTIONS = 1000,
	BUSY_STREAK = 32
};

enum connection_state {
	CONNECTION_FREE,
	CONNECTION_ADMITTING,
	CONNECTION_FOLLOWING, /* it shares the question that is open for another to its target */
	CONNECTION_RESOLVING,
	CONNECTION_OPEN
};

struct connection_slot {
	enum connection_state state;
	struct connections *all;
	uint32_t id;
	struct connection_entry entry;
	bool is_approved; /* by a person, though no entry covers it */
	struct action action;
	struct arena arena;
	struct net_decision decision;
	/* The answer. Its text is the addresses, or for EGRESS_CHAIN the host to ask the parent
	 * for. */
	enum egress_message answer;
	const char *text;
	int64_t until;
};

static const struct network_policy *rules_of(const struct connection_slot *slot)
{
	return &slot->all->admission->context->policy->network;
}

static void answer(struct connection_slot *slot, enum egress_message type, struct message message,
		   int fd)
{
	egress_post(slot->all->egress, type, slot->id, message, fd, -1);
	arena_free(&slot->arena);
}

static void deny(struct connection_slot *slot, const char *why, bool is_grantable)
{
	struct arena *arena = &slot->arena;
	struct denial denial =
		denial_of(arena, DENIAL_CONNECTION, &slot->entry.host, slot->entry.port,
			  (struct net_decision){ .why = why, .grantable = is_grantable });
	const char *text = arena_printf(arena, "%s is denied: %s.", denial.target, denial.why);
	if (denial.grant)
		text = arena_printf(arena,
				    "%s\nThe operator can grant it with --allow %s, or with this "
				    "line in the policy:\n"
				    "network: {allow: [\"%s\"]}",
				    text, text_shell_word(arena, denial.grant), denial.grant);
	slot->state = CONNECTION_FREE;
	record_denial(slot->all->admission, denial, via_names[slot->entry.via], true);
	answer(slot, EGRESS_DENY, (struct message){ .text = text }, -1);
}

static bool has_same_target(const struct connection_entry *left,
			    const struct connection_entry *right)
{
	return left->port == right->port && text_equal(left->host.text, right->host.text);
}

static struct lease *lease_at(struct connections *all, uint64_t serial)
{
	return &all->leases[serial % ARRAY_LEN(all->leases)];
}

/*
 * Asking costs a busy target more than dialling does, so its next connections are logged in one
 * line ahead of time. Returns the serial under which they may be made, or 0.
 */
static uint64_t give_lease(const struct connection_slot *slot)
{
	struct connections *all = slot->all;
	const struct lease *current = lease_at(all, all->lease_serial);
	int64_t now = steady_clock_ms();
	bool is_alike =
		all->latest.via == slot->entry.via && has_same_target(&all->latest, &slot->entry);
	all->streak = is_alike && now - all->latest_at < EGRESS_LEASE_MS ? all->streak + 1 : 0;
	all->latest = slot->entry;
	all->latest_at = now;
	if (all->streak < BUSY_STREAK || slot->is_approved || rules_of(slot)->max_rate.value ||
	    (current->left && now - current->given_at < EGRESS_LEASE_MS))
		return 0;
	struct lease fresh = { .next = slot->entry, .left = EGRESS_LEASE_COUNT, .given_at = now };
	if (slot->entry.number) {
		fresh.next.number = all->log.last_number + 1;
		all->log.last_number += EGRESS_LEASE_COUNT;
		json_t *fields = connection_describe(&fresh.next);
		json_put(fields, "at_most", json_integer(EGRESS_LEASE_COUNT));
		if (!context_record(all->admission->context, "net.open", fields))
			return 0;
	}
	*lease_at(all, ++all->lease_serial) = fresh;
	return all->lease_serial;
}

static bool take_from_lease(struct connection_slot *slot, uint64_t serial)
{
	struct lease *lease = lease_at(slot->all, serial);
	if (slot->state != CONNECTION_FREE ||
	    slot->all->lease_serial - serial >= ARRAY_LEN(slot->all->leases) || lease->left == 0)
		return false;
	slot->state = CONNECTION_OPEN;
	slot->entry = lease->next;
	lease->next.number += lease->next.number != 0;
	lease->left--;
	return true;
}

static uint64_t delay_for_rate(const struct connection_slot *slot)
{
	uint64_t rate = rules_of(slot)->max_rate.value;
	int64_t now = steady_clock_ms() * 1000, *next = &slot->all->next_turn_us;
	int64_t turn = MAX(*next, now);
	*next = rate ? turn + (int64_t)(1000000 / rate) : 0;
	return (uint64_t)(turn - now) / 1000;
}

static void send_answer(struct connection_slot *slot)
{
	struct message message = { 0 };
	if (slot->answer != EGRESS_RESOLVE)
		message = (struct message){ { slot->decision.entry->raw, delay_for_rate(slot),
					      egress_lifetime(slot->until), give_lease(slot) },
					    slot->text };
	slot->state = slot->answer == EGRESS_RESOLVE ? CONNECTION_RESOLVING : CONNECTION_OPEN;
	answer(slot, slot->answer, message, -1);
}

/* Returns the entry that allows it now, or NULL. */
static const struct net_entry *decide(struct connection_slot *slot)
{
	static const struct net_entry approved = { .kind = ENTRY_NAME };
	slot->decision = decide_net(&slot->arena, rules_of(slot), &slot->entry.host,
				    slot->entry.port, wall_clock_ms());
	if (slot->decision.grantable && slot->is_approved)
		slot->decision.entry = &approved;
	return slot->decision.entry;
}

/* A public address may serve many names, and the check of the name then keeps them apart. */
static const char *refuse_service_address(struct connection_slot *slot, const struct ip *address)
{
	struct ip plain = address_within(address);
	const struct service *service =
		broker_service_at(slot->all->broker, &plain, slot->entry.port);
	if (!service || (!slot->entry.host.is_address && !slot->decision.entry->raw &&
			 classify_address(address) == ADDRESS_PUBLIC))
		return NULL;
	return arena_printf(&slot->arena,
			    "it leads to the address of services.%s, which is reached only as %s",
			    service->name, service->url.text);
}

/* Every address is checked, and only those that pass go into the answer. */
static int check_addresses(struct connection_slot *slot, const char *addresses, bool is_fixed,
			   struct error *err)
{
	auto_buf struct buf passed = { 0 };
	struct arena *arena = &slot->arena;
	const struct network_policy *rules = rules_of(slot);
	const char *refusal = "it leads to no address";
	int64_t now = wall_clock_ms();
	bool all_loopback = true;
	char *rest = arena_strdup(arena, addresses);
	slot->until = slot->decision.entry->grant.until;
	for (struct ip ip; rest && ip_parse(strsep(&rest, " "), &ip);) {
		const char *why = refuse_answer(arena, rules, &ip, slot->entry.port, is_fixed, now);
		why = why ? why : refuse_service_address(slot, &ip);
		refusal = why ? why : refusal;
		if (why)
			continue;
		struct host address = host_from_ip(&ip);
		enum address_class class = classify_address(&ip);
		buf_printf(&passed, "%s%s", passed.len ? " " : "", address.text);
		all_loopback &= class == ADDRESS_LOOPBACK;
		/* The address has a grant of its own, which may end sooner. */
		if (!is_fixed && class != ADDRESS_PUBLIC) {
			slot->entry.needs_address_grant = true;
			int64_t own = decide_net(arena, rules, &address, slot->entry.port, now)
					      .entry->grant.until;
			slot->until =
				own && (!slot->until || own < slot->until) ? own : slot->until;
		}
	}
	/* A parent proxy's loopback is not this host's. */
	slot->answer = rules->parent_proxy.port && !all_loopback ? EGRESS_CHAIN : EGRESS_DIAL;
	slot->text = arena_strdup(arena, buf_text(&passed));
	return passed.len ? 0 : fail(err, "%s", refusal);
}

static struct decision evaluate(void *owner)
{
	struct connection_slot *slot = owner;
	const struct policy *policy = slot->all->admission->context->policy;
	if (decide(slot))
		return (struct decision){ VERDICT_ALLOW, .why = "" };
	if (!slot->decision.grantable || !policy_asks_about_hosts(policy))
		return (struct decision){ VERDICT_DENY, .why = slot->decision.why };
	const char *target = arena_strdup(
		&slot->arena, authority_format(&slot->entry.host, slot->entry.port).text);
	struct decision decision = evaluate_unknown_host(&slot->arena, policy, target);
	if (decision.verdict != VERDICT_ASK)
		return (struct decision){ VERDICT_DENY, .why = decision.why };
	if (policy->client.idle_target && text_equal(target, policy->client.idle_target) &&
	    !slot->all->has_met_idle_target) {
		slot->all->has_met_idle_target = true;
		return (struct decision){
			VERDICT_DENY, .why = "the client looks there for news, and needs none"
		};
	}
	if (!slot->action.fingerprint && slot->all->questions++ >= MOST_QUESTIONS)
		return (struct decision){ VERDICT_DENY,
					  .why = arena_printf(
						  &slot->arena,
						  "a sandbox can ask about at most %d connections",
						  MOST_QUESTIONS) };
	return decision;
}

static int prepare(void *owner, struct error *err)
{
	struct connection_slot *slot = owner;
	const struct host *host = &slot->entry.host;
	const struct ip *fixed =
		host->is_address ? &host->address : fixed_address_of(rules_of(slot), host);
	slot->is_approved |= slot->action.fingerprint != NULL;
	if (!slot->decision.entry && !decide(slot))
		return fail(err, "%s", slot->decision.why);
	/* A client's choice between the two says nothing about where the host's server listens. */
	if (host_is_localhost(host) && slot->decision.entry->kind == ENTRY_NAME)
		return check_addresses(slot, "127.0.0.1 ::1", true, err);
	if (fixed)
		return check_addresses(slot, host_from_ip(fixed).text, true, err);
	slot->answer = rules_of(slot)->parent_proxy.port ? EGRESS_CHAIN : EGRESS_RESOLVE;
	slot->text = host->text;
	slot->until = slot->decision.entry->grant.until;
	return 0;
}

/* Before anything leaves the host, a query to the resolver included. */
static json_t *describe(void *owner, const char **event)
{
	struct connection_slot *slot = owner;
	*event = "net.open";
	return connection_log_open(&slot->all->log, &slot->entry);
}

static struct connection_slot *find_alike(const struct connection_slot *slot,
					  enum connection_state state)
{
	vec_each(other, &slot->all->slots)
		if ((*other)->state == state && has_same_target(&(*other)->entry, &slot->entry))
			return *other;
	return NULL;
}

/* A person's answer is for the connections that wait now. A later one asks again. */
static struct connection_slot *next_follower(const struct connection_slot *slot)
{
	return slot->action.fingerprint ? find_alike(slot, CONNECTION_FOLLOWING) : NULL;
}

static void start(void *owner)
{
	struct connection_slot *slot = owner;
	send_answer(slot);
	for (struct connection_slot *follower; (follower = next_follower(slot));) {
		follower->state = CONNECTION_ADMITTING;
		follower->is_approved = true;
		admission_submit(slot->all->admission, &follower->action);
	}
}

static void refuse_one(struct connection_slot *slot, enum refusal refusal, const char *reason)
{
	if (refusal != REFUSAL_ENDING) {
		deny(slot, reason, refusal <= REFUSAL_APPROVAL && slot->decision.grantable);
		return;
	}
	/* That is no violation, and cordon-egress is about to drop it anyway. */
	slot->state = CONNECTION_FREE;
	arena_free(&slot->arena);
}

static void refuse(void *owner, enum refusal refusal, const char *reason)
{
	for (struct connection_slot *follower; (follower = next_follower(owner));)
		refuse_one(follower, refusal, reason);
	refuse_one(owner, refusal, reason);
}

/* What the workload sent just before its end is still delivered. */
static const struct action_type connection_type = {
	.last_phase = PHASE_ENDING,
	.evaluate = evaluate,
	.prepare = prepare,
	.describe = describe,
	.start = start,
	.refuse = refuse,
};

static void divert(struct connection_slot *slot, const struct net_route *route)
{
	struct broker_link *broker = slot->all->broker;
	int ends[2];
	if (channel_is_congested(&broker->link.channel) ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
		deny(slot, "the broker has no room for another connection", false);
		return;
	}
	broker_carry(broker, route->number, ends[0]);
	answer(slot, EGRESS_DIVERT, (struct message){ 0 }, ends[1]);
}

static void admit(struct connection_slot *slot)
{
	struct connections *all = slot->all;
	const struct net_route *route =
		routes_find_brokered(all->routes, &slot->entry.host, slot->entry.port);
	int member = peering_find(all->peering, &slot->entry.host);
	slot->is_approved = false;
	slot->action =
		(struct action){ .type = &connection_type, .owner = slot, .arena = &slot->arena };
	if (route) {
		divert(slot, route);
	} else if (member >= 0) {
		peering_answer_proxy(all->peering, (size_t)member, slot->entry.port, slot->id);
	} else if (all->questions && !decide(slot) && find_alike(slot, CONNECTION_ADMITTING)) {
		slot->state = CONNECTION_FOLLOWING;
	} else {
		slot->state = CONNECTION_ADMITTING;
		admission_submit(all->admission, &slot->action);
	}
}

static void take_addresses(struct connection_slot *slot, const char *addresses)
{
	struct error err;
	if (!decide(slot))
		deny(slot, slot->decision.why, false);
	else if (check_addresses(slot, addresses, false, &err) < 0)
		deny(slot, err.text, false);
	else
		send_answer(slot);
}

/* By grant, since dead hosts are usual within a range. */
static void note_answer(struct context *context, const struct connection_entry *entry,
			bool has_answered)
{
	vec_each(grant, &context->policy->network.allow)
		if (net_entry_covers(grant, &entry->host, entry->port)) {
			context_note_target(context, grant->text, has_answered);
			return;
		}
}

static void take_closing(struct connection_slot *slot, const struct message *closed)
{
	struct connections *all = slot->all;
	struct context *context = all->admission->context;
	const struct connection_entry *entry = &slot->entry;
	const char *space = strchrnul(closed->text, ' '), *error = *space ? space + 1 : space;
	bool has_sent = closed->number[0];
	if (all->egress->is_finishing && slot->state == CONNECTION_OPEN && *error && has_sent &&
	    context->notices.len < MOST_NOTICES)
		list_printf(context->arena, &context->notices, "%s: %s",
			    authority_format(&entry->host, entry->port).text, error);
	/* A client that knows of no proxy sees only a reset. */
	if (entry->via == VIA_TRANSPARENT && *error && !has_sent && all->hints->len < MOST_HINTS &&
	    !list_has(all->hints, error))
		vec_push(context->arena, all->hints, arena_strdup(context->arena, error));
	note_answer(context, entry, closed->number[1] || (!*error && !has_sent));
	slot->state = CONNECTION_FREE;
	connection_log_close(&all->log, context, entry, closed);
}

static void record_misuse(const struct connection_slot *slot, uint32_t type,
			  const struct message *message)
{
	auto_arena struct arena arena = { 0 };
	const struct connection_entry *entry = &slot->entry;
	struct authority_text target = authority_format(&entry->host, entry->port);
	struct denial denial = {
		.kind = DENIAL_MALFORMED, .host = "", .target = "the proxy", .why = message->text
	};
	struct host claimed;
	uint16_t port;
	if (slot->state != CONNECTION_OPEN) {
		record_denial(slot->all->admission, denial, "proxy", false);
		return;
	}
	bool is_wrong_name = type == EGRESS_WRONG_NAME && read_target(message, &claimed, &port);
	if (is_wrong_name)
		denial = denial_of(
			&arena, DENIAL_CONNECTION, &claimed, port,
			(struct net_decision){
				.why = arena_printf(&arena,
						    "it was the %s on a connection to %s; only an "
						    "entry with raw: true allows that",
						    message->number[1] ? "TLS name" : "Host",
						    target.text) });
	else
		denial = (struct denial){ DENIAL_MALFORMED, entry->host.text, entry->port,
					  target.text, message->text };
	record_denial(slot->all->admission, denial, via_names[entry->via], is_wrong_name);
}

static struct connection_slot *slot_at(struct connections *all, uint32_t id)
{
	struct arena *arena = all->admission->context->arena;
	while (all->slots.len <= id) {
		struct connection_slot *slot = arena_alloc(arena, sizeof *slot);
		*slot = (struct connection_slot){ .all = all, .id = (uint32_t)all->slots.len };
		vec_push(arena, &all->slots, slot);
	}
	return all->slots.at[id];
}

int connections_handle(void *connections, const struct frame *frame, const struct message *message,
		       struct error *err)
{
	struct connections *all = connections;
	if (frame->stream >= EGRESS_MAX_CONNECTIONS || frame->fd_count ||
	    (frame->type != EGRESS_RESOLVED && strlen(message->text) > LONGEST_REPORTED_TEXT))
		return fail(err, "it sent a malformed frame");
	struct connection_slot *slot = slot_at(all, frame->stream);
	switch (frame->type) {
	case EGRESS_ASK:
		if (slot->state != CONNECTION_FREE || message->number[1] >= VIA_COUNT ||
		    !read_target(message, &slot->entry.host, &slot->entry.port) ||
		    !slot->entry.port)
			break;
		slot->entry.via = (enum via)message->number[1];
		admit(slot);
		return 0;
	case EGRESS_REPEATED:
		if (!take_from_lease(slot, message->number[0]))
			break;
		return 0;
	case EGRESS_RESOLVED:
		if (slot->state != CONNECTION_RESOLVING)
			break;
		take_addresses(slot, message->text);
		return 0;
	case EGRESS_CLOSED:
		/* A denial may have crossed it on the way. */
		if (slot->state >= CONNECTION_RESOLVING)
			take_closing(slot, message);
		return 0;
	case EGRESS_WRONG_NAME:
	case EGRESS_MALFORMED:
		record_misuse(slot, frame->type, message);
		return 0;
	}
	return fail(err, "it sent a frame of type %u out of order", frame->type);
}

static bool cut_if_lost(struct connections *all, const struct net_entry *lost,
			const struct connection_entry *entry)
{
	auto_arena struct arena arena = { 0 };
	/* Which of a name's addresses was dialled is not known here, so any might have been. */
	bool may_lose_address = entry->needs_address_grant && !entry->host.is_address &&
				lost->kind >= ENTRY_ADDRESS &&
				net_entry_reaches_addresses(lost, entry->port);
	if (!may_lose_address &&
	    (!entry->port || !net_entry_covers(lost, &entry->host, entry->port) ||
	     decide_net(&arena, &all->admission->context->policy->network, &entry->host,
			entry->port, wall_clock_ms())
		     .entry))
		return false;
	egress_post(all->egress, EGRESS_CUT, 0,
		    (struct message){ { entry->port }, entry->host.text }, -1, -1);
	return true;
}

void connections_cut(struct connections *all, const struct net_entry *lost)
{
	vec_each(slot, &all->slots)
		if ((*slot)->state >= CONNECTION_RESOLVING &&
		    cut_if_lost(all, lost, &(*slot)->entry))
			(*slot)->is_approved = false;
	array_each(lease, all->leases)
		cut_if_lost(all, lost, &lease->next);
}

void connections_finish(struct connections *all)
{
	static const struct message unknown = {
		.text = " cordon-egress ended first, so the bytes are unknown"
	};
	vec_each(slot, &all->slots)
		if ((*slot)->state >= CONNECTION_RESOLVING)
			take_closing(*slot, &unknown);
	connection_log_finish(&all->log, all->admission->context);
}
