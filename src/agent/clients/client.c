#include "agent/clients/client.h"

#include "base/text.h"

#define ADDRESS_OF(name) &name##_client,
const struct agent_client *const agent_clients[] = { AGENT_CLIENTS(ADDRESS_OF) NULL };
const struct agent_client *const attended_clients[] = { ALL_CLIENTS(ADDRESS_OF) NULL };

const struct agent_client *agent_client_of(const struct policy *policy)
{
	return agent_clients[policy->agent.kind == AGENT_UNSTATED ? 0 : policy->agent.kind];
}

const struct agent_client *agent_client_named(const char *name)
{
	const struct agent_client *const *client = agent_clients;
	while (*client && !text_equal((*client)->name, name))
		client++;
	return *client;
}
