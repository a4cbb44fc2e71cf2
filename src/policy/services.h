/* The parts of a policy that cordon-broker serves: the model, and the services. */
#pragma once

#include "base/json.h"
#include "base/units.h"
#include "policy/commands.h"
#include "policy/network.h"

#define CAPABILITY_SERVICE "service" /* stands in where a rule names none */

#define ENCODED_SLASH "%2F"

/* Each is ID_provider in providers/ID.c, and its name in a policy. */
/* clang-format off */
#define PROVIDERS(row) \
	row(anthropic, "anthropic") row(bedrock, "bedrock") row(vertex, "vertex") \
	row(openai, "openai") row(gemini, "gemini") row(azure, "azure") \
	row(compatible, "openai-compatible")
/* clang-format on */
#define PROVIDER_INDEX(id, name) PROVIDER_##id,
enum {
	PROVIDERS(PROVIDER_INDEX) PROVIDER_COUNT
};
#define PROVIDER_NONE (-1)
extern const char *const provider_names[];

enum {
	MAX_SERVICES = 64,
	MAX_MODELS = 8,
	MODEL_PORT = 61081 /* on the sandbox's loopback; each further model has the next */
};

struct url {
	const char *text; /* NULL for none */
	bool is_tls;
	struct host host;
	uint16_t port;
	const char *path; /* "" or with a slash in front, and none at the end */
};

/* Where the host has a secret, and how a call carries it. header is NULL for none. */
struct secret_source {
	const char *from_env, *from_file, *header, *prefix, *basic_user;
};

/* A key that a client's own log-in saved, and which stands in for that variable. */
struct stored_key {
	const char *variable;
	const char *file; /* below the home */
	const char
		*member; /* of its JSON, with dots between the levels; NULL in a file like .env */
};

enum token_kind {
	TOKENS_INPUT, /* that no cache had, or got */
	TOKENS_CACHE_READ,
	TOKENS_CACHE_WRITE,
	TOKENS_OUTPUT,
	TOKEN_KINDS
};
extern const char *const token_kind_names[];

struct price {
	const char *pattern;
	uint64_t of[TOKEN_KINDS]; /* billionths, for a million tokens */
};
typedef VEC(struct price) price_list;

/* types/prices.c. Amounts of money are in billionths of the operator's currency. */
int parse_amount(const char *text, uint64_t *amount, struct error *err);
struct short_text format_amount(uint64_t amount);
json_t *amount_to_json(uint64_t amount);
uint64_t amount_from_json(const json_t *number);
/* The first that matches, or NULL. */
const struct price *price_of(const price_list *prices, const char *model);
/* Rounded up. */
uint64_t price_apply(const struct price *price, const uint64_t tokens[TOKEN_KINDS]);

struct model_policy {
	int provider; /* an index into provider_names, or PROVIDER_NONE */
	struct url endpoint;
	string_list models, hosted_tools;
	price_list prices;
	bool is_pooled; /* a batch has a budget for all its runs */
	struct secret_source secret;
	const struct stored_key *login; /* that `code` has found, or NULL */
	bool is_login_stored;
	const struct node *source;
	struct model_list {
		struct model_policy *at;
		size_t len, cap;
	} others; /* only the first has them */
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
	struct secret_source secret;
	const char *env;
	bool is_git, encoded_slashes;
	VEC(struct service_rule) rules;
};
typedef VEC(struct service) service_list;

struct policy;

bool policy_has_broker(const struct policy *policy);
size_t model_count(const struct policy *policy);
const struct model_policy *model_at(const struct policy *policy, size_t index);
/* The broker's routes are the first model, even if there is none, the services, and the others. */
size_t route_count(const struct policy *policy);
size_t route_of_model(const struct policy *policy, size_t index);
/* Each is NULL for any other route. */
const struct model_policy *model_of_route(const struct policy *policy, size_t route);
const struct service *service_of_route(const struct policy *policy, size_t route);
/* Whether the endpoint is a base URL as OpenAI's SDKs take it, with its version. */
bool endpoint_has_version(const struct model_policy *model);
/* Fails if the entry would lead round the broker. */
int check_spares_models(const struct policy *policy, const struct net_entry *entry,
			struct error *err);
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
/* Fails unless the models that the policy names have a price. `limit` is what needs them. */
int check_priced(const struct policy *policy, const char *limit, struct error *err);
/* The rules on both that span several keys. */
int complete_services(struct arena *arena, const struct node *root, struct policy *policy,
		      struct error *err);
