/* The supervisor's side of cordon-broker: it decides on each call, counts it, and records it. */
#pragma once

#include "base/programs.h"
#include "credentials/delivery.h"
#include "rules/decision.h"
#include "wire/broker.h"

struct sandbox;

struct service_address {
	struct ip address;
	const struct service *service;
};

struct brokering {
	struct program program;
	struct channel channel; /* its fd is -1 without a broker */
	pid_t pid;
	struct delivery delivery;
	const char *authority;          /* the run's CA, or "" */
	struct brokered_call **calls;   /* by the broker's number for it */
	struct agent_command *commands; /* that wait for a person */
	VEC(struct service_address) addresses;
	json_int_t last_number;
	uint64_t turns, tokens, refusals, failures, turns_under_way;
	uint64_t reserved_tokens;          /* the most that the calls under way can cost */
	struct token_reservation *in_pool; /* the same, for the rest of a batch to see; or NULL */
	struct brokered_call *queue; /* of turns that wait for room in a budget, oldest first */
	const char *spent_limit;     /* that a call has met, or NULL */
	int64_t ends_at;
};
#define NO_BROKERING \
	((struct brokering){ .program.fd = -1, .channel = NO_CHANNEL, .delivery = NO_DELIVERY })

/* broker.c. Without a model or a service, each of these does nothing. */
/* Returns once the broker has made its checks. */
int broker_start(struct sandbox *sandbox, struct error *err);
/* Returns whether more may be waiting. */
bool broker_serve(struct sandbox *sandbox);
void broker_finish(struct sandbox *sandbox);
/* The route that serves this host and port inside, or -1. */
int broker_route_at(const struct policy *policy, const struct host *host, uint16_t port);
/* Takes over the connection. */
void broker_carry(struct sandbox *sandbox, int route, int fd);
/* The service that is known to be at this address, or NULL. */
const struct service *broker_service_at(const struct sandbox *sandbox, const struct ip *address,
					uint16_t port);

/* broker_calls.c */
int calls_handle(struct sandbox *sandbox, uint32_t type, uint32_t id, json_t *message,
		 struct error *err);
/* Starts queued turns, and ends the run once a budget is spent. Returns when it is next due, or 0.
 */
int64_t calls_keep_budget(struct sandbox *sandbox, int64_t now);
void calls_finish(struct sandbox *sandbox);

/* agent_commands.c */
void agent_command_handle(struct sandbox *sandbox, uint32_t call, const json_t *message);
void agent_commands_finish(struct sandbox *sandbox);
