/* The one form that every decision takes, whether on a command, a file or a connection. */
#pragma once

#include "policy/policy.h"
#include "rules/words.h"

static inline bool grant_has_expired(const struct grant *grant)
{
	return grant->until && grant->until <= wall_clock_ms();
}

/* What a request needs of one capability. */
struct required_capability {
	const char *capability; /* "command" when a rule or commands.default names none */
	const char *target;     /* never NULL */
	bool has_amount;
	struct decimal amount;
	enum verdict verdict;
	const char *why; /* one sentence that names the rule or key */
};

struct decision {
	enum verdict verdict; /* the strictest of its required capabilities */
	/* Strictest first. It may be empty when the request is allowed. */
	VEC(struct required_capability) required;
	const char *why;     /* never NULL */
	const char *program; /* what to execute, as a path inside; NULL if there is none */
	string_list scripts; /* files that it would run and that the sandbox can change */
	bool fills_scratch;  /* it may move files that last into the scratch space */
};

/* Keeps the list in order, and the verdict and reason up to date. */
void decision_add(struct arena *arena, struct decision *decision,
		  struct required_capability required);
/* Turns one of its required capabilities, and so the decision, into a denial. */
void decision_deny(struct decision *decision, struct required_capability *required,
		   const char *why);
/*
 * What the policy says to this use of a capability. cause begins the reason. A target that is not
 * known is on no list of targets. rule is the operator's rule that matched, or NULL.
 */
struct required_capability required_by(struct arena *arena, const struct policy *policy,
				       const char *capability, struct word target,
				       const struct command_rule *rule, const char *cause);

/* A list of {capability, target, amount, decision}, for the record and for approvals. */
json_t *decision_required_to_json(const struct decision *decision);
