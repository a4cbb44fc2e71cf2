/* What the supervisor knows of the credentials: nothing that would let it use one. */
#pragma once

#include "providers/credential.h"
#include "record/redact.h"

/* By route. It is empty without a broker. */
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
