/* The part of a policy that rules on requests: command rules, capabilities and approvals. */
#pragma once

#include "base/decimal.h"
#include "policy/grant.h"

/* In rising strictness. */
enum verdict {
	VERDICT_ALLOW,
	VERDICT_ASK,
	VERDICT_DENY
};

enum failure_response {
	FAILURE_CONTINUE,
	FAILURE_STOP
};

extern const char *const verdict_names[];

#define CAPABILITY_COMMAND "command" /* stands in where a rule names none */
#define CAPABILITY_DESTRUCTIVE "destructive"
#define CAPABILITY_EXTERNAL_WRITE "external-write"
#define CAPABILITY_SENSITIVE_READ "sensitive-read"
#define CAPABILITY_PRODUCTION "production"
#define CAPABILITY_OPAQUE "opaque"
#define CAPABILITY_UNKNOWN_HOST "unknown-host"

enum {
	MAX_RULES = 1024,
	MAX_RULE_WORDS = 256,
	MAX_CAPABILITIES = 256,
	MAX_TARGETS = 1024
};

struct stated_verdict {
	bool stated;
	enum verdict verdict;
};

struct command_rule {
	struct grant grant;
	string_list argv;
	const char *capability; /* or NULL */
	struct stated_verdict decision;
	size_t amount_arg, target_arg; /* places in argv, or 0 */
	const char *target;            /* a fixed one, or NULL */
};
typedef VEC(struct command_rule) command_rule_list;

struct ceiling {
	bool stated;
	struct decimal value;
};

struct capability {
	struct grant grant;
	const char *name;
	const struct node *key;
	struct stated_verdict decision;
	struct ceiling max_each, max_total;
	uint64_t max_count; /* or 0 */
	bool has_targets;
	string_list targets;
};
typedef VEC(struct capability) capability_list;

struct command_policy {
	int fallback; /* commands.default, a verdict */
	bool builtin;
	command_rule_list rules;
	struct limit timeout; /* milliseconds */
	int on_failure;
};

struct approval_policy {
	bool enabled;
	struct limit timeout; /* milliseconds */
	struct host_command command;
};

struct policy;

/* NULL when the policy does not list it. */
const struct capability *capability_named(const struct policy *policy, const char *name);
bool capability_bounds_amounts(const struct capability *capability);
/* Whether the rule asks, denies or counts. */
bool rule_restricts(const struct policy *policy, const struct command_rule *rule);
/* Its stated decision, or else its default. */
enum verdict capability_verdict(const struct policy *policy, const char *name);
/* The first of its targets that covers this one, or NULL. */
const char *capability_covering(const struct policy *policy, const struct capability *capability,
				const char *target);
