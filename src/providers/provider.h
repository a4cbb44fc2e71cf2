/*
 * A model provider is one file in this folder, and a row in PROVIDERS (policy/services.h). The file
 * is linked into both cordon and cordon-broker, so it picks from the broker's mechanisms (enum
 * credential_kind, enum api) and has no network code of its own.
 *
 * In a template, $url is the model's address inside, and $region, $project, $place and $version are
 * the credential's. Every list ends with a zeroed item, and may be NULL.
 */
#pragma once

#include "policy/policy.h"
#include "providers/search.h"
#include "wire/broker.h"

/* The form of a request's body. */
enum api {
	API_ANTHROPIC, /* and others that are vetted alike, such as Bedrock's Converse */
	API_OPENAI,
	API_GEMINI
};

enum endpoint_kind {
	ENDPOINT_TURN,
	ENDPOINT_CHAT, /* a turn whose stream states its usage only when asked to */
	ENDPOINT_EMBEDDING,
	ENDPOINT_COUNTING,
	ENDPOINT_LISTING /* of models; the only GET */
};

struct endpoint {
	const char *start; /* a template for the path, up to the model if it names one */
	const char *end;   /* what follows the model, or NULL if the path names none */
	enum endpoint_kind kind;
	enum api api;
};

/* Each may be several names, with spaces between them. */
struct count_names {
	const char *input, *cache_written, *cache_read, *output;
};

struct placeholder {
	const char *name;  /* a file's path, or variables' names with spaces between them */
	const char *value; /* a template */
};

struct provider {
	const char *name; /* as in its row */
	/* Runs in a short-lived process, and also sets about.host. NULL if model.secret says it. */
	int (*find)(struct search *search, struct credential *credential);
	struct credential_description
		example; /* for dry runs; a grant of its host must be refused */

	/* What the sandbox gets in place of the credential. */
	const struct placeholder *variables;
	const struct placeholder *files; /* in which only $url is known */
	const char *token_path; /* where a client asks for a token, and gets the placeholder */

	/* No other call passes. The first that matches decides. */
	const struct endpoint *endpoints;
	const char *model_letters;     /* that a model's id in a path may have */
	bool takes_arns;               /* in place of such an id */
	const char *body_version;      /* the `anthropic_version` that a body needs, or NULL */
	const char *version_parameter; /* of a query; it passes */
	const char *key_parameter;     /* of a query; it is dropped */
	const char *data_key;          /* deep in a body, it holds the caller's own data */
	struct {
		const char *prefix; /* before a path inside, which then names no model */
		const char *host;   /* a template */
	} second_host;
	const char *(*sigv4_service)(const char *host, bool is_for_second_host);
	int forbidden_status; /* in place of 403 */

	/* A gateway can put one provider behind another's API, so these hold for every provider. */
	const char *const *account_headers; /* patterns; they choose who pays, and are dropped */
	struct {
		const char *member; /* of a reply or an event, beside the usual `usage` */
		struct count_names counts, headers;
	} usage;
	const char *startup_probe; /* a path that clients try and do without; no notice is given */
};

#define DECLARE_PROVIDER(id, name) extern const struct provider id##_provider;
PROVIDERS(DECLARE_PROVIDER)
/* In the order of provider_names, with NULL at the end. */
extern const struct provider *const providers[];

/* Shared by the servers that copy its API. */
extern const struct endpoint openai_endpoints[];
extern const struct placeholder openai_variables[];

/* The first model's, or NULL. */
const struct provider *provider_of(const struct policy *policy);
const char *provider_expand(struct arena *arena, const char *template,
			    const struct credential_description *credential);
/* The same, where $url is that of the model with this index. */
const char *provider_expand_for(struct arena *arena, const char *template,
				const struct credential_description *credential, size_t model);
/* Its first endpoint that is a turn, and the path for that. */
const struct endpoint *provider_turn(const struct provider *provider);
const char *provider_turn_path(struct arena *arena, const struct provider *provider,
			       const struct credential_description *credential, const char *model);
bool provider_has_api(const struct provider *provider, enum api api);
bool is_startup_probe(const char *path);
