/* The providers of a client, from the credentials that the operator has for it. */
#pragma once

#include "agent/clients/client.h"

struct found_login {
	const struct login *login;
	bool is_stored;
};
typedef VEC(struct found_login) login_list;

/* Fails if there is none. No secret comes into this process. */
int logins_find(struct arena *arena, const struct agent_client *client, login_list *found,
		struct error *err);
/* The keys of `model` for one of them. */
json_t *login_to_model(struct arena *arena, const struct login *login);
