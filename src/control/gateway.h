/* The supervisor's door for `exec`, `cp`, `mcp` and the operator's answers. */
#pragma once

#include "admission/approvals.h"
#include "admission/denials.h"
#include "admission/ledger.h"
#include "rules/evaluate.h"
#include "wire/control.h"
#include "workspace/tally.h"

enum {
	REQUESTS_AT_ONCE = 256,
	/* More, so that a full gateway can still be listed and answered. */
	GATEWAY_CONNECTIONS = REQUESTS_AT_ONCE + 32,
	EVENTS_OF_A_REQUEST = 4,
	GATEWAY_EVENTS = 1 + GATEWAY_CONNECTIONS * EVENTS_OF_A_REQUEST + APPROVALS_AT_ONCE + 1
};

struct gateway {
	int listener; /* -1 for a run that can never ask */
	struct inside inside;
	struct ledger ledger;
	struct approvals approvals;
	struct request *requests;
	size_t connections, most_connections;
	size_t running, lingering; /* commands, and the trees that have outlived theirs */
	uint32_t last_stream;
	json_int_t last_number;
	const struct request *holder; /* an export, while which nothing may start */
	struct tally untold;          /* changes since the last result */
	struct tally all_changes;     /* unless they are staged */
	json_t *denied;               /* requests, for the result of the whole run */
	bool is_ending;
};
#define NO_GATEWAY \
	((struct gateway){ .listener = -1, .inside.root = -1, .approvals.prompt = NO_PROMPT })

static inline bool gateway_is_idle(const struct gateway *gateway)
{
	return gateway->running + gateway->lingering == 0;
}

/* gateway.c */
int gateway_open(struct sandbox *sandbox, struct error *err);
/* Returns how many events it filled in. gateway_serve takes the same ones. */
size_t gateway_interest(struct gateway *gateway, struct pollfd *events);
void gateway_serve(struct sandbox *sandbox, const struct pollfd *events);
/* Does what is due. Returns when the next thing is, or 0. */
int64_t gateway_keep_time(struct sandbox *sandbox, int64_t now);
/* A frame about a stream other than the main command's. */
int gateway_handle_init(struct sandbox *sandbox, const struct frame *frame,
			const struct message *message, struct error *err);
/* Tells the callers of the commands that run now, since any of them may be the cause. */
void gateway_tell_denial(struct gateway *gateway, const struct denial *denial);
void gateway_tell_refused_call(struct gateway *gateway, const json_t *denial);
void gateway_tell_waiting(struct gateway *gateway, const json_t *approval);
/* From now on nothing starts. */
void gateway_refuse_more(struct sandbox *sandbox);
/* Once the sandbox is gone, and before the sweep: gives its result all that it has changed. */
void gateway_sum_changes(struct sandbox *sandbox);
/* Once the sandbox is gone and its outcome is known: answers every caller that still waits. */
void gateway_finish(struct sandbox *sandbox);

/* main_command.c */
/* The one command of a `run`. It starts now, or once the operator's rules let it. */
int main_command_send(struct sandbox *sandbox, struct error *err);
void main_command_admit(struct sandbox *sandbox);
