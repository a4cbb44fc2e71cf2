/* `unknown-host: {decision: ask}`: connections that wait, undialled, for a person's answer. */
#include "base/text.h"
#include "sandbox/sandbox.h"

enum {
	MOST_QUESTIONS = 1000
};

struct unknown_host {
	struct arena arena;
	struct host host;
	uint16_t port;
	struct decision decision;
};

bool unknown_host_may_ask(struct sandbox *sandbox, const struct host *name,
			  struct net_decision decision)
{
	/* A look-up names no port, so a client that knows of no proxy gets the usual ones. */
	static const uint16_t ports[] = { 22, 80, 443 };
	auto_arena struct arena arena = { 0 };
	const struct policy *policy = sandbox->spec->policy;
	if (!policy_asks_about_hosts(policy) || !(decision.entry || decision.grantable) ||
	    evaluate_unknown_host(&arena, policy, name->text).verdict != VERDICT_ASK)
		return false;
	array_each(port, ports)
		channel_post_message(&sandbox->boundary.channel, MESSAGE_LISTEN, 0,
				     (struct message){ { *port, *port }, name->text }, -1);
	return true;
}

static bool waits_for(const struct connection *connection, const struct host *host, uint16_t port)
{
	return connection->state == CONNECTION_ASKING && connection->port == port &&
	       text_equal(connection->host.text, host->text);
}

/* The answer is for the connections that wait now. A later one asks again. */
static void on_settled(struct sandbox *sandbox, void *owner, const char *refusal)
{
	struct unknown_host *held = owner;
	/* The capability's until may have passed during the wait. */
	struct decision now = evaluate_unknown_host(&held->arena, sandbox->spec->policy,
						    held->decision.required.at[0].target);
	if (!refusal && now.verdict == VERDICT_DENY)
		refusal = now.why;
	if (refusal)
		ledger_release(&sandbox->gateway.ledger, &held->decision);
	for (uint32_t id = 0; id < sandbox->network.ids_used; id++) {
		struct connection *connection = &sandbox->network.slots[id];
		if (!waits_for(connection, &held->host, held->port))
			continue;
		connection->state = CONNECTION_FREE;
		connection->is_approved = !refusal;
		if (refusal)
			connection_deny(sandbox, id, (struct net_decision){ NULL, refusal, true });
		else
			connection_answer(sandbox, id);
	}
	arena_free(&held->arena);
	free(held);
}

static bool is_asked_about(const struct network *network, const struct connection *connection)
{
	for (uint32_t id = 0; id < network->ids_used; id++)
		if (waits_for(&network->slots[id], &connection->host, connection->port))
			return true;
	return false;
}

static int ask(struct sandbox *sandbox, struct unknown_host *held, struct error *err)
{
	const struct policy *policy = sandbox->spec->policy;
	const char *target =
		arena_strdup(&held->arena, authority_format(&held->host, held->port).text);
	held->decision = evaluate_unknown_host(&held->arena, policy, target);
	if (held->decision.verdict == VERDICT_ASK &&
	    sandbox->network.hosts_asked++ >= MOST_QUESTIONS)
		return fail(err, "a sandbox can ask about at most %d connections", MOST_QUESTIONS);
	if (held->decision.verdict == VERDICT_ASK)
		ledger_reserve(sandbox->arena, &sandbox->gateway.ledger, policy, &held->arena,
			       &held->decision);
	if (held->decision.verdict != VERDICT_ASK)
		return fail(err, "%s", held->decision.why);
	const json_t *shown = approvals_ask(
		sandbox, (struct question){ &held->decision, json_object(), on_settled, held },
		err);
	if (!shown) {
		ledger_release(&sandbox->gateway.ledger, &held->decision);
		return -1;
	}
	gateway_tell_waiting(&sandbox->gateway, shown);
	return 0;
}

void unknown_host_ask(struct sandbox *sandbox, uint32_t id, struct net_decision decision)
{
	struct connection *connection = &sandbox->network.slots[id];
	struct error err;
	if (!decision.grantable || !policy_asks_about_hosts(sandbox->spec->policy)) {
		connection_deny(sandbox, id, decision);
		return;
	}
	if (!is_asked_about(&sandbox->network, connection)) {
		struct unknown_host *held = must_have(malloc(sizeof *held));
		*held = (struct unknown_host){ .host = connection->host, .port = connection->port };
		if (ask(sandbox, held, &err) < 0) {
			arena_free(&held->arena);
			free(held);
			connection_deny(sandbox, id, (struct net_decision){ NULL, err.text, true });
			return;
		}
	}
	connection->state = CONNECTION_ASKING;
}
