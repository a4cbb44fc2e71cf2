/* The providers of a client, from the credentials that the operator has for it. */
#pragma once

#include "agent/clients/client.h"

struct found_login {
	const struct login *login;
	bool is_stored;
};
typedef VEC(struct found_login) login_list;

/* Those of one provider, or with NULL at least one of any. No secret comes into this process. */
int logins_find(struct arena *arena, const struct agent_client *client, const char *provider,
		login_list *found, struct error *err);
/* Where the client would send the key, which is then meant for no other; NULL for the usual. */
const char *login_endpoint(struct arena *arena, const struct login *login);
/* The keys of `model` for one of them. */
json_t *login_to_model(struct arena *arena, const struct login *login);
