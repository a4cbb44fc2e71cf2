/* The cordon-broker process. Without a model or a service there is none. */
#pragma once

#include "credentials/delivery.h"
#include "net/agent_commands.h"
#include "net/calls.h"
#include "net/link.h"

struct service_address {
	struct ip address;
	const struct service *service;
};

struct broker_link {
	struct context *context;
	struct link link;
	struct delivery delivery;
	const char *authority; /* the run's CA, or ""; NULL until the broker has made its checks */
	const char *failure;   /* of those checks, or NULL */
	struct calls calls;
	struct agent_commands commands;
	VEC(struct service_address) addresses;
};

void broker_init(struct broker_link *broker, struct admission *admission,
		 const credential_list *credentials);
/* The loop must then run until `authority` or `failure` is set. */
int broker_start(struct broker_link *broker, struct error *err);
/* Takes over the connection. */
void broker_carry(struct broker_link *broker, uint32_t route, int fd);
/* The service that is known to be at this address, or NULL. */
const struct service *broker_service_at(const struct broker_link *broker, const struct ip *address,
					uint16_t port);
/* It is to report its last calls, and then end. */
void broker_ask_to_finish(struct broker_link *broker);
void broker_finish(struct broker_link *broker);
