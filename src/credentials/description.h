/* What the supervisor knows of the credentials: nothing that would let it use one. */
#pragma once

#include "record/redact.h"

enum credential_kind {
	CREDENTIAL_NONE,
	CREDENTIAL_HEADER,
	CREDENTIAL_SIGV4,
	CREDENTIAL_FEDERATION,
	CREDENTIAL_PROFILE,
	CREDENTIAL_GOOGLE
};

struct credential_description {
	enum credential_kind kind;
	const char *host, *region, *project, *place, *account; /* "" where one does not apply */
	bool renews;                                           /* a newer one can be had */
	bool is_from_variable;
	VEC(struct secret_hash) hashes; /* of its secrets, for the redactor */
	string_list variables;          /* the names of those that hold its secrets */
	const char *decoy;              /* a dry run's made-up secret, or NULL */
};
/* By route: the model's, then each service's. It is empty without a broker. */
typedef VEC(struct credential_description) credential_list;

/*
 * Also adds the files that were read to the policy's, and makes this process undumpable. Where they
 * are not needed, a credential may be missing or malformed, but must still stay outside.
 */
int credentials_find(struct arena *arena, struct policy *policy, bool are_needed,
		     credential_list *credentials, struct error *err);
void credentials_teach_redactor(struct arena *arena, const credential_list *credentials,
				struct redactor *redactor);
/* Wipes the variables that hold them. */
void credentials_forget(const credential_list *credentials);
