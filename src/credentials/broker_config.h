/* The payload of BROKER_CONFIG: what cordon-broker needs to know of the policy. */
#pragma once

#include "credentials/description.h"

/* The routes have no credentials yet. Returns NULL with an error. */
json_t *broker_config(const struct policy *policy, const credential_list *credentials,
		      bool takes_commands, struct error *err);
