/* Gets the credentials to cordon-broker, at its start and for each renewal. */
#pragma once

#include "credentials/description.h"
#include "record/store.h"
#include "wire/channel.h"

struct delivery {
	struct arena *arena;
	const struct policy *policy;
	const struct store *store;
	const credential_list *credentials;
	struct redactor *redactor; /* learns each secret that is sent */
	struct channel *channel;   /* to cordon-broker */
	int exchange_lock; /* from the reading of a grant until its exchange has ended; or -1 */
};
#define NO_DELIVERY ((struct delivery){ .exchange_lock = -1 })

/*
 * Sends BROKER_CONFIG, and then wipes the credentials from the environment. With takes_commands,
 * the broker passes on an agent's questions about its shell commands.
 */
int delivery_send_config(struct delivery *delivery, bool takes_commands, struct error *err);
/* Answers BROKER_RENEW. Returns false if the route has no credential. */
bool delivery_renew(struct delivery *delivery, uint32_t route, const json_t *request);
/* Handles BROKER_SAVE; message is NULL when the broker has gone. A failure need not end the run. */
int delivery_end_renewal(struct delivery *delivery, uint32_t route, json_t *message,
			 struct error *err);

/*
 * Sends EGRESS_PARENT to a cordon-egress that has just started, and then wipes the password. So
 * delivery_send_config must come first.
 */
int deliver_parent_proxy(const struct parent_proxy *parent, struct channel *egress,
			 struct error *err);
