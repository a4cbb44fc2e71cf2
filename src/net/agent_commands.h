/* An agent's own shell commands: it asks by way of cordon-broker, and then runs them itself. */
#pragma once

#include "admission/admission.h"
#include "wire/message.h"

struct agent_commands {
	struct admission *admission;
	struct channel *channel;   /* to cordon-broker */
	const struct spawn *agent; /* NULL unless the rules are to see its commands */
	json_t *permitted;         /* gets a key for each tool call that may run */
	struct agent_command *waiting;
};

/* A BROKER_COMMAND. */
void agent_commands_handle(struct agent_commands *commands, uint32_t id, const json_t *message);
