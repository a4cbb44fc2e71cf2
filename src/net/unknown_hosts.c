/* `unknown-host: {decision: ask}`: connections that wait, undialled, for a person's answer. */
#include "base/text.h"
#include "sandbox/sandbox.h"

enum {
	MOST_QUESTIONS = 1000
};

struct held_host {
	struct arena arena;
	struct host host;
	uint16_t port;
	struct ruling ruling;
};

bool held_hosts_admit_name(struct sandbox *sandbox, const struct host *name,
			   struct net_decision decision)
{
	/* A look-up names no port, so a client that knows of no proxy gets the usual ones. */
	static const uint16_t ports[] = { 22, 80, 443 };
	auto_arena struct arena arena = { 0 };
	const struct policy *policy = sandbox->request->policy;
	if (!policy_asks_about_hosts(policy) || !(decision.entry || decision.grantable) ||
	    judge_unknown_host(&arena, policy, name->text).verdict != VERDICT_ASK)
		return false;
	array_each(port, ports)
		channel_post_note(&sandbox->boundary.channel, MESSAGE_LISTEN, 0,
				  (struct note){ { *port, *port }, name->text }, -1);
	return true;
}

static bool waits_for(const struct passage *passage, const struct host *host, uint16_t port)
{
	return passage->state == PASSAGE_HELD && passage->port == port &&
	       text_equal(passage->host.text, host->text);
}

/* The answer is for the connections that wait now. A later one asks again. */
static void on_settled(struct sandbox *sandbox, void *owner, const char *refusal)
{
	struct held_host *held = owner;
	/* The capability's until may have passed during the wait. */
	struct ruling now = judge_unknown_host(&held->arena, sandbox->request->policy,
					       held->ruling.demands.at[0].target);
	if (!refusal && now.verdict == VERDICT_DENY)
		refusal = now.why;
	if (refusal)
		ledger_release(&sandbox->gateway.ledger, &held->ruling);
	for (uint32_t id = 0; id < sandbox->network.ids_used; id++) {
		struct passage *passage = &sandbox->network.passages[id];
		if (!waits_for(passage, &held->host, held->port))
			continue;
		passage->state = PASSAGE_FREE;
		passage->is_approved = !refusal;
		if (refusal)
			passage_deny(sandbox, id, (struct net_decision){ NULL, refusal, true });
		else
			passage_answer(sandbox, id);
	}
	arena_free(&held->arena);
	free(held);
}

static bool is_asked_about(const struct network *network, const struct passage *passage)
{
	for (uint32_t id = 0; id < network->ids_used; id++)
		if (waits_for(&network->passages[id], &passage->host, passage->port))
			return true;
	return false;
}

static int ask(struct sandbox *sandbox, struct held_host *held, struct error *err)
{
	const struct policy *policy = sandbox->request->policy;
	const char *target =
		arena_strdup(&held->arena, authority_format(&held->host, held->port).text);
	held->ruling = judge_unknown_host(&held->arena, policy, target);
	if (held->ruling.verdict == VERDICT_ASK && sandbox->network.hosts_asked++ >= MOST_QUESTIONS)
		return fail(err, "a sandbox can ask about at most %d connections", MOST_QUESTIONS);
	if (held->ruling.verdict == VERDICT_ASK)
		ledger_reserve(sandbox->arena, &sandbox->gateway.ledger, policy, &held->arena,
			       &held->ruling);
	if (held->ruling.verdict != VERDICT_ASK)
		return fail(err, "%s", held->ruling.why);
	const json_t *shown = approvals_ask(
		sandbox, (struct question){ &held->ruling, json_object(), on_settled, held }, err);
	if (!shown) {
		ledger_release(&sandbox->gateway.ledger, &held->ruling);
		return -1;
	}
	gateway_tell_waiting(&sandbox->gateway, shown);
	return 0;
}

void held_hosts_ask(struct sandbox *sandbox, uint32_t id, struct net_decision decision)
{
	struct passage *passage = &sandbox->network.passages[id];
	struct error err;
	if (!decision.grantable || !policy_asks_about_hosts(sandbox->request->policy)) {
		passage_deny(sandbox, id, decision);
		return;
	}
	if (!is_asked_about(&sandbox->network, passage)) {
		struct held_host *held = must_have(malloc(sizeof *held));
		*held = (struct held_host){ .host = passage->host, .port = passage->port };
		if (ask(sandbox, held, &err) < 0) {
			arena_free(&held->arena);
			free(held);
			passage_deny(sandbox, id, (struct net_decision){ NULL, err.text, true });
			return;
		}
	}
	passage->state = PASSAGE_HELD;
}
