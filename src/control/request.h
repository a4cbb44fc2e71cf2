/* One connection to the gateway, and the command or file operation that it asks for. */
#pragma once

#include "control/gateway.h"
#include "control/pipes.h"

enum request_state {
	REQUEST_ARRIVING,
	REQUEST_QUEUED, /* for the export lock, behind a sync */
	REQUEST_ADMITTING,
	REQUEST_RUNNING,
	REQUEST_UPDATING, /* its changes are being taken in */
	REQUEST_ANSWERED, /* what is left is to deliver that, and to drain its pipes */
};

struct step {
	struct action action; /* its place is the working folder, or the file */
	struct spawn spawn;
	uint32_t stream;
	int64_t started_at, deadline;
	bool is_killed;
	bool ended_unasked; /* so a stop that comes during its sync is not its cause */
};

struct request {
	struct request *next;
	struct gateway *gateway;
	struct arena arena;
	struct channel channel; /* closed once the caller has hung up */
	struct caller caller;
	struct ucred who;
	enum request_state state;
	struct order order;
	json_int_t number; /* 0 unless it asks for work */
	size_t step_index;
	struct step step;
	struct pipes pipes;
	struct refresh_report report;
	struct workspace_update update;
	int64_t arrived_at;
	unsigned interrupts;
	bool is_paused; /* with its caller */
	struct result result;
	json_t *steps; /* how each has ended, for the reply; or NULL */
};

#define each_request(item, gateway) \
	for (struct request * (item) = (gateway)->requests; (item); (item) = (item)->next)

static inline bool request_is_command(const struct request *request)
{
	return request->order.kind == OPERATION_COMMAND;
}

static inline const string_list *request_words(const struct request *request)
{
	return &request->order.steps.at[request->step_index];
}

/* request.c: its life, a step at a time. A step that fails is the last. */
void request_begin(struct request *request);
void request_resize(struct request *request, uint32_t rows, uint32_t columns);
void request_tick(struct request *request, struct loop *loop);
/* Ends it in whatever state it is. */
void request_abort(struct request *request, const char *reason);
void request_signal(struct request *request, int number);
/* A MESSAGE_EXITED or a MESSAGE_NOT_STARTED. */
void request_handle(struct request *request, uint32_t type, const struct message *message);
/* For one that still ran when the sandbox was killed. */
void request_cut_off(struct request *request);

/* step.c: what a step is, for the rules, for a person and for the log. Each takes the request. */
struct decision step_evaluate(void *user);
json_t *step_question(void *user);
json_t *step_describe(const struct request *request);

/* reply.c */
/* Takes over the reply. */
void request_reply(struct request *request, json_t *reply, int status);
/* Adds the step that has just ended to the reply's list. */
void request_list_step(struct request *request);
/* Replies with its result. */
void request_answer(struct request *request);
