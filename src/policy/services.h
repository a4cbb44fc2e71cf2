/* The parts of a policy that cordon-broker serves: the model, and the services. */
#pragma once

#include "policy/commands.h"
#include "policy/network.h"

#define CAPABILITY_SERVICE "service" /* stands in where a rule names none */

#define ENCODED_SLASH "%2F"

/* Each is NAME_provider in providers/NAME.c. */
#define PROVIDERS(row) row(anthropic) row(bedrock) row(vertex) row(openai)
#define PROVIDER_NONE (-1)
extern const char *const provider_names[];

enum {
	MAX_SERVICES = 64,
	MODEL_PORT = 61081 /* on the sandbox's loopback */
};

struct url {
	const char *text; /* NULL for none */
	bool is_tls;
	struct host host;
	uint16_t port;
	const char *path; /* "" or with a slash in front, and none at the end */
};

struct model_policy {
	int provider; /* an index into provider_names, or PROVIDER_NONE */
	struct url endpoint;
	string_list models, hosted_tools;
};

struct service_rule {
	struct grant grant;
	string_list methods;
	const char *path;
	const char *capability, *amount; /* or NULL; the amount is a JSON pointer */
	struct stated_verdict decision;
	bool range; /* a Range header passes */
};

struct service {
	struct grant grant;
	const char *name;
	struct url url;
	struct {
		const char *from_env, *from_file, *header, *prefix, *basic_user;
	} secret;
	const char *env;
	bool is_git, encoded_slashes;
	VEC(struct service_rule) rules;
};
typedef VEC(struct service) service_list;

struct policy;

bool policy_has_broker(const struct policy *policy);
/* The first that is at this host and port, or NULL. With port 0, any will do. */
const struct service *service_at(const struct policy *policy, const struct host *host,
				 uint16_t port);
/* The address that the policy itself gives its host, or NULL. */
const struct ip *service_fixed_address(const struct network_policy *network,
				       const struct service *service);
/* The path as a server reads it that takes %2F for a slash. */
const char *with_slashes_decoded(struct arena *arena, const char *path);
/* path is decoded but for %2F, and below the service's own. NULL when no rule matches. */
const struct service_rule *service_rule_for(const struct service *service, const char *method,
					    const char *path);
/* The rules on both that span several keys. */
int complete_services(struct arena *arena, const struct node *root, struct policy *policy,
		      struct error *err);
