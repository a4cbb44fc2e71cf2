/* What a policy says about a capability. */
#include <fnmatch.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/policy.h"

const struct capability *capability_named(const struct policy *policy, const char *name)
{
	vec_each(capability, &policy->capabilities)
		if (text_equal(capability->name, name))
			return capability;
	return NULL;
}

bool capability_bounds_amounts(const struct capability *capability)
{
	return capability && (capability->max_each.stated || capability->max_total.stated);
}

bool rule_restricts(const struct policy *policy, const struct command_rule *rule)
{
	if (rule->decision.verdict != VERDICT_ALLOW || rule->amount_arg)
		return true;
	const struct capability *named =
		rule->capability ? capability_named(policy, rule->capability) : NULL;
	if (!named)
		return !rule->decision.stated;
	return named->decision.verdict != VERDICT_ALLOW ||
	       (!named->decision.stated && !rule->decision.stated) ||
	       capability_bounds_amounts(named) || named->max_count || named->has_targets;
}

enum verdict capability_verdict(const struct policy *policy, const char *name)
{
	const struct capability *named = capability_named(policy, name);
	if (named && named->decision.stated)
		return named->decision.verdict;
	if (text_equal(name, CAPABILITY_UNKNOWN_HOST))
		return VERDICT_DENY;
	if (!text_equal(name, CAPABILITY_OPAQUE))
		return VERDICT_ASK;
	/* A rule that restricts must not loosen a default that denies. */
	vec_each(rule, &policy->commands.rules)
		if (policy->commands.fallback == VERDICT_ALLOW && rule_restricts(policy, rule))
			return VERDICT_ASK;
	return (enum verdict)policy->commands.fallback;
}

static const char *without_port(struct arena *arena, const char *text)
{
	const char *colon = strrchr(text, ':');
	return colon && !text_ends(text, "]") ? arena_strndup(arena, text, (size_t)(colon - text))
					      : text;
}

/* As in network.allow, the port defaults to 443. A look-up has none, so any will do. */
static bool covers_host(struct arena *arena, const char *pattern, const char *target)
{
	if (without_port(arena, target) == target)
		pattern = without_port(arena, pattern);
	else if (without_port(arena, pattern) == pattern)
		pattern = arena_printf(arena, "%s:%d", pattern, DEFAULT_PORT);
	return pattern[0] == '[' ? text_equal(pattern, target)
				 : fnmatch(pattern, target, FNM_CASEFOLD) == 0;
}

/* A path covers all that is below it. A relative one starts at the workspace. */
static bool covers_path(struct arena *arena, const struct policy *policy, const char *pattern,
			const char *target)
{
	target = path_clean(arena, "/", target);
	if (pattern[0] != '/')
		target = path_within(policy->workspace.at, target);
	pattern = path_clean(arena, "/", pattern) + 1;
	return target && (!*pattern || fnmatch(pattern, target + (target[0] == '/'),
					       FNM_PATHNAME | FNM_LEADING_DIR) == 0);
}

const char *capability_covering(const struct policy *policy, const struct capability *capability,
				const char *target)
{
	auto_arena struct arena scratch = { 0 };
	bool is_host = text_equal(capability->name, CAPABILITY_UNKNOWN_HOST);
	vec_each(pattern, &capability->targets)
		if (is_host            ? covers_host(&scratch, *pattern, target)
		    : target[0] == '/' ? covers_path(&scratch, policy, *pattern, target)
				       : fnmatch(*pattern, target, FNM_PATHNAME) == 0)
			return *pattern;
	return NULL;
}
