/* From a request to a decision. Nothing here changes anything, so `cordon explain` can call it. */
#pragma once

#include "rules/decision.h"
#include "rules/inside.h"

struct command_line {
	string_list argv;
	const char *cwd;       /* inside, resolved */
	string_list env;       /* all that it will have, as NAME=VALUE */
	string_list added_env; /* the part that the request itself sets */
	bool is_gateway;       /* otherwise only the operator's own rules apply */
};

/* Whether the operator wrote anything that could stop the one command of a `run`. */
bool policy_rules_on_run(const struct policy *policy);
struct decision evaluate_command(struct arena *arena, const struct policy *policy,
				 const struct inside *inside, const struct command_line *request);
/* Reading a file or a whole folder through the gateway. path is resolved. */
struct decision evaluate_read(struct arena *arena, const struct policy *policy,
			      const struct inside *inside, const char *path);
/* A host that network.allow lacks but could grant. target is HOST:PORT, or HOST for a look-up. */
struct decision evaluate_unknown_host(struct arena *arena, const struct policy *policy,
				      const char *target);
/* Whether any connection can be put to a person. */
bool policy_asks_about_hosts(const struct policy *policy);
/* Differs when the program, a required capability or the content of a script does. */
const char *decision_fingerprint(struct arena *arena, const struct inside *inside,
				 const struct decision *decision);
