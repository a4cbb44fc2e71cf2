/* A credential, as a provider finds it and cordon-broker uses it. What does not apply is NULL. */
#pragma once

#include "base/json_struct.h"

/* How cordon-broker authorises a call with it. */
enum credential_kind {
	CREDENTIAL_NONE,
	CREDENTIAL_HEADER,     /* sends a fixed header */
	CREDENTIAL_SIGV4,      /* signs the request, as AWS asks */
	CREDENTIAL_FEDERATION, /* exchanges an assertion for an OAuth token */
	CREDENTIAL_PROFILE,    /* refreshes the OAuth token in a file */
	CREDENTIAL_GOOGLE      /* gets a token by a service account's key, or by RFC 8693 */
};

/* All that the supervisor gets: nothing here would let it use the credential. */
struct credential_description {
	enum credential_kind kind;
	const char *host; /* the provider's usual one */
	const char *base; /* of paths there, in place of /v1 */
	const char *region, *project, *account, *version;
	const char *place; /* the only part of the provider's paths that calls may reach */
	bool renews;       /* a newer one can be had */
	bool is_from_variable;
	string_list hashes;    /* of its secrets, for the redactor */
	string_list variables; /* the names of those that hold its secrets */
	const char *decoy;     /* a dry run's made-up secret */
};

struct https_request {
	const char *host, *target;
	unsigned port;
};

struct credential {
	struct credential_description about;
	string_list secrets;        /* all in it that must stay outside */
	const char *header, *value; /* for CREDENTIAL_HEADER */
	string_list more_headers;   /* for every call, each as "Name: value" */
	const char *beta;           /* a feature that a call must list to be let in with it */
	struct {
		const char *key_id, *secret, *token;
	} aws;
	struct {
		const char *grant; /* the body of a request for a token */
		const char *path;  /* of that request, on the route's own host */
		string_list headers;
		const char *file, *access_token; /* of a profile */
		unsigned expires_at;             /* in seconds; 0 if the profile does not say */
	} oauth;
	struct {
		const char *key, *key_id; /* of a service account. The rest is for federation. */
		const char *audience, *subject_type;
		const char *subject_token; /* or else source gives it, in its answer's `field` */
		const char *field;
		string_list source_headers;
		struct https_request source, exchange, impersonation;
	} google;
};

extern const struct member description_members[], credential_members[];
