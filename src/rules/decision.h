/* The one form that every decision takes, whether on a command, a file or a connection. */
#pragma once

#include "policy/policy.h"
#include "rules/words.h"

/* What a request needs of one capability. */
struct demand {
	const char *capability; /* "command" when a rule or commands.default names none */
	const char *target;     /* never NULL */
	bool has_amount;
	struct decimal amount;
	enum verdict verdict;
	const char *why; /* one sentence that names the rule or key */
};

struct ruling {
	enum verdict verdict;       /* the strictest of its demands */
	VEC(struct demand) demands; /* strictest first; may be empty when it is allowed */
	const char *why;            /* never NULL */
	const char *program;        /* what to execute, as a path inside; NULL if there is none */
	string_list scripts;        /* files that it would run and that the sandbox can change */
};

/* Keeps the order of the demands, and the ruling's verdict and reason, up to date. */
void ruling_add(struct arena *arena, struct ruling *ruling, struct demand demand);
/* Turns one of its demands, and so the ruling, into a denial. */
void ruling_deny(struct ruling *ruling, struct demand *demand, const char *why);
/*
 * What the policy says to this use of a capability. cause begins the reason. A target that is not
 * known is on no list of targets. rule is the operator's rule that matched, or NULL.
 */
struct demand demand_of(struct arena *arena, const struct policy *policy, const char *capability,
			struct word target, const struct command_rule *rule, const char *cause);

/* A list of {capability, target, amount, decision}, for the record and for approvals. */
json_t *ruling_demands_to_json(const struct ruling *ruling);
