#include "base/text.h"
#include "base/units.h"
#include "policy/peers.h"
#include "programs/tools/commands.h"
#include "rules/evaluate.h"

static const struct peer *peer_called(struct arena *arena, const struct policy *policy,
				      const char *host)
{
	for (size_t i = 1; i < member_count(policy); i++) {
		string_list names = member_names(arena, member_at(policy, i));
		if (member_reaches(policy, 0, i) && vec_any(name, &names, text_equal(*name, host)))
			return member_at(policy, i);
	}
	return NULL;
}

/* It neither resolves nor connects, so for most names the address check is still to come. */
int explain_net(const struct invocation *call, const struct policy *policy, struct error *err)
{
	struct arena *arena = call->arena;
	const struct network_policy *network = &policy->network;
	struct net_entry asked = { 0 };
	int64_t now = wall_clock_ms();
	if (net_entry_parse(arena, call->words.at[1], READ_AS_TARGET, &asked, err) < 0)
		return -1;
	if (asked.kind == ENTRY_WILDCARD || asked.kind == ENTRY_RANGE ||
	    asked.first_port != asked.last_port)
		return fail(err, "explain net takes one host and one port, not '%s'", asked.text);

	struct net_decision decision =
		decide_net(arena, network, &asked.host, asked.first_port, now);
	const struct ip *fixed = fixed_address_of(network, &asked.host);
	const char *refusal = decision.entry && fixed ? refuse_answer(arena, network, fixed,
								      asked.first_port, true, now)
						      : NULL;
	if (refusal)
		decision = (struct net_decision){ .why = refusal };
	const struct service *service = service_at(policy, &asked.host, asked.first_port);
	const struct net_entry served = { .text = service ? service->url.text : NULL };
	if (service)
		decision = (struct net_decision){
			&served,
			arena_printf(arena,
				     "it goes to the broker, where the rules of services.%s decide",
				     service->name)
		};
	const struct peer *peer = peer_called(arena, policy, asked.host.text);
	const struct net_entry of_peer = { .text = peer ? peer->name : NULL };
	if (peer)
		decision = (struct net_decision){
			&of_peer,
			arena_printf(arena, "it is the peer %s, if that listens there", peer->name)
		};
	bool asks = false;
	if (decision.grantable && policy_asks_about_hosts(policy)) {
		struct decision unknown = evaluate_unknown_host(
			arena, policy, authority_format(&asked.host, asked.first_port).text);
		asks = unknown.verdict == VERDICT_ASK;
		decision.why = unknown.why;
	}
	json_auto_t *answer = json_pack("{sssssososo}", "target", asked.text, "decision",
					decision.entry ? "allow"
					: asks         ? "ask"
						       : "deny",
					"reason", json_text(decision.why), "entry",
					json_text(decision.entry ? decision.entry->text : NULL),
					"grant", json_text(decision.grantable ? asked.text : NULL));
	if (call->values[OPTION_JSON])
		json_print(answer);
	else if (decision.grantable)
		print_line("%s is %s: %s; to grant it: --allow %s", asked.text,
			   asks ? "put to a person" : "denied", decision.why,
			   text_shell_word(arena, asked.text));
	else
		print_line("%s is %s: %s", asked.text, decision.entry ? "allowed" : "denied",
			   decision.why);
	return decision.entry ? 0 : EXIT_ANSWER_NO;
}
