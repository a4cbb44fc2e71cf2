#include "rules/decision.h"

#include "base/text.h"

/* Among equals, a named capability tells a person more than "opaque" or "command" does. */
static int rank(const struct required_capability *required)
{
	int detail = text_equal(required->capability, CAPABILITY_OPAQUE)    ? 0
		     : text_equal(required->capability, CAPABILITY_COMMAND) ? 1
									    : 2;
	return (int)required->verdict * 3 + detail;
}

static void move_up(struct decision *decision, struct required_capability *required)
{
	struct required_capability moved = *required;
	for (; required > decision->required.at && rank(required - 1) < rank(&moved); required--)
		*required = required[-1];
	*required = moved;
	decision->verdict = decision->required.at[0].verdict;
	decision->why = decision->required.at[0].why;
}

void decision_add(struct arena *arena, struct decision *decision,
		  struct required_capability required)
{
	vec_push(arena, &decision->required, required);
	move_up(decision, &decision->required.at[decision->required.len - 1]);
}

void decision_deny(struct decision *decision, struct required_capability *required, const char *why)
{
	required->verdict = VERDICT_DENY;
	required->why = why;
	move_up(decision, required);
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

struct required_capability required_by(struct arena *arena, const struct policy *policy,
				       const char *capability, struct word target,
				       const struct command_rule *rule, const char *cause)
{
	const struct capability *named = capability_named(policy, capability);
	bool is_stated = named && named->decision.stated;
	struct required_capability required = { capability, target.text,
						.verdict = capability_verdict(policy, capability) };
	const char *ground = NULL;
	const char *covering =
		named && !target.unknown ? capability_covering(policy, named, target.text) : NULL;
	if (named && grant_has_expired(&named->grant))
		ground = arena_printf(arena, "capabilities.%s ran out (until: %s)", capability,
				      format_moment(named->grant.until).text);
	else if (named && named->has_targets && !covering)
		ground = arena_printf(arena, "'%s' %s in capabilities.%s.targets", target.text,
				      target.unknown ? "is not spelt out, so it is not" : "is not",
				      capability);
	if (ground) {
		required.verdict = VERDICT_DENY;
	} else if (rule && rule->decision.stated &&
		   (!is_stated || rule->decision.verdict >= required.verdict)) {
		required.verdict = rule->decision.verdict;
		ground = arena_printf(arena, "its decision is %s", verdict_names[required.verdict]);
	} else {
		ground = arena_printf(
			arena, "capabilities.%s.decision is %s%s", capability,
			verdict_names[required.verdict],
			is_stated ? "" : explain_default(policy, capability, required.verdict));
	}
	if (covering && required.verdict != VERDICT_DENY)
		cause = arena_printf(arena, "%s, '%s' in capabilities.%s.targets covers it", cause,
				     covering, capability);
	required.why = arena_printf(arena, "%s, and %s", cause, ground);
	return required;
}

json_t *decision_required_to_json(const struct decision *decision)
{
	json_t *array = json_array();
	vec_each(required, &decision->required)
		json_push(array,
			  json_pack("{sosososs}", "capability", json_text(required->capability),
				    "target", json_text(required->target), "amount",
				    required->has_amount
					    ? json_text(decimal_format(required->amount).text)
					    : json_null(),
				    "decision", verdict_names[required->verdict]));
	return array;
}
