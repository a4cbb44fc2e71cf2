#include "rules/decision.h"

#include "base/text.h"

/* Among equals, a named capability tells a person more than "opaque" or "command" does. */
static int rank(const struct demand *demand)
{
	int detail = text_equal(demand->capability, CAPABILITY_OPAQUE)    ? 0
		     : text_equal(demand->capability, CAPABILITY_COMMAND) ? 1
									  : 2;
	return (int)demand->verdict * 3 + detail;
}

static void move_up(struct ruling *ruling, struct demand *demand)
{
	struct demand moved = *demand;
	for (; demand > ruling->demands.at && rank(demand - 1) < rank(&moved); demand--)
		*demand = demand[-1];
	*demand = moved;
	ruling->verdict = ruling->demands.at[0].verdict;
	ruling->why = ruling->demands.at[0].why;
}

void ruling_add(struct arena *arena, struct ruling *ruling, struct demand demand)
{
	vec_push(arena, &ruling->demands, demand);
	move_up(ruling, &ruling->demands.at[ruling->demands.len - 1]);
}

void ruling_deny(struct ruling *ruling, struct demand *demand, const char *why)
{
	demand->verdict = VERDICT_DENY;
	demand->why = why;
	move_up(ruling, demand);
}

static const char *explain_default(const struct policy *policy, const char *name,
				   enum verdict verdict)
{
	if (!text_equal(name, CAPABILITY_OPAQUE))
		return " by default";
	return (int)verdict == policy->commands.fallback
		       ? ", like commands.default"
		       : " by default, since a command rule asks, denies or counts";
}

struct demand demand_of(struct arena *arena, const struct policy *policy, const char *capability,
			struct word target, const struct command_rule *rule, const char *cause)
{
	const struct capability *named = capability_named(policy, capability);
	bool is_stated = named && named->decision.stated;
	struct demand demand = { capability, target.text,
				 .verdict = capability_verdict(policy, capability) };
	const char *ground = NULL;
	const char *covering =
		named && !target.unknown ? capability_covering(policy, named, target.text) : NULL;
	if (named && named->grant.until && named->grant.until <= wall_clock_ms())
		ground = arena_printf(arena, "capabilities.%s ran out (until: %s)", capability,
				      format_moment(named->grant.until).text);
	else if (named && named->has_targets && !covering)
		ground = arena_printf(arena, "'%s' %s in capabilities.%s.targets", target.text,
				      target.unknown ? "is not spelt out, so it is not" : "is not",
				      capability);
	if (ground) {
		demand.verdict = VERDICT_DENY;
	} else if (rule && rule->decision.stated &&
		   (!is_stated || rule->decision.verdict >= demand.verdict)) {
		demand.verdict = rule->decision.verdict;
		ground = arena_printf(arena, "its decision is %s", verdict_names[demand.verdict]);
	} else {
		ground = arena_printf(
			arena, "capabilities.%s.decision is %s%s", capability,
			verdict_names[demand.verdict],
			is_stated ? "" : explain_default(policy, capability, demand.verdict));
	}
	if (covering && demand.verdict != VERDICT_DENY)
		cause = arena_printf(arena, "%s, '%s' in capabilities.%s.targets covers it", cause,
				     covering, capability);
	demand.why = arena_printf(arena, "%s, and %s", cause, ground);
	return demand;
}

json_t *ruling_demands_to_json(const struct ruling *ruling)
{
	json_t *array = json_array();
	vec_each(demand, &ruling->demands)
		json_push(array,
			  json_pack("{sosososs}", "capability", json_text(demand->capability),
				    "target", json_text(demand->target), "amount",
				    demand->has_amount
					    ? json_text(decimal_format(demand->amount).text)
					    : json_null(),
				    "decision", verdict_names[demand->verdict]));
	return array;
}
