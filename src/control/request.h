/* One connection to the gateway, and the command or file operation that it asks for. */
#pragma once

#include "sandbox/sandbox.h"

enum request_state {
	REQUEST_ARRIVING,
	REQUEST_ASKING, /* a person */
	REQUEST_QUEUED, /* behind an export */
	REQUEST_RUNNING,
	REQUEST_ANSWERED, /* what is left is to deliver that, and to drain its pipes */
};

/* All its steps share them, as those of `a && b` do. */
struct pipes {
	int inner[3], outer[3];
	struct buf input; /* has come from the caller, and not yet gone in */
	uint64_t input_taken, output_given;
	uint32_t input_dropped; /* for being over the limit */
	bool awaits_input;
	size_t first_chunk; /* until the caller, who only peeks at it, is told that it was read */
	int look_ms;
	/* A tunnel reads stdin ahead, so what the commands have read is what it reports. */
	bool is_tunnelled;
	uint64_t input_read;
	uint32_t stream; /* of the latest step that was sent, or 0 */
	struct capture captures[3];
};

struct step {
	const char *place; /* the working folder, or the file; resolved */
	struct decision decision;
	const char *fingerprint; /* of what a person was shown, or NULL */
	struct spawn spawn;
	uint32_t stream;
	int64_t started_at, deadline;
	bool is_killed;
};

struct request {
	struct request *next;
	struct arena arena;
	struct channel caller; /* closed once it has hung up */
	struct ucred who;
	size_t first_event; /* 0 until it has been polled */
	enum request_state state;
	struct order order;
	json_int_t number;
	size_t step_index;
	struct step step;
	struct pipes pipes;
	int64_t arrived_at;
	unsigned interrupts;
	bool is_paused;    /* with its caller */
	bool is_concluded; /* the step's outcome is settled; the first cause wins */
	struct result result;
	struct denials network_denials;

	json_t *steps; /* how each has ended */
};

#define each_request(item, gateway) \
	for (struct request * (item) = (gateway)->requests; (item); (item) = (item)->next)

/* request.c: from the order to a running step. */
void request_begin_step(struct sandbox *sandbox, struct request *request);
void request_start_step(struct sandbox *sandbox, struct request *request);
void request_conclude(struct request *request, enum outcome outcome, const char *reason);
void request_hit_limit(struct sandbox *sandbox, struct request *request, const char *limit);
/* Ends it in whatever state it is, with the outcome that was concluded. */
void request_abort(struct sandbox *sandbox, struct request *request);
void request_signal(struct sandbox *sandbox, struct request *request, int number);

/* request_end.c: from a step's end to the next step, or to the result. */
int request_handle_init(struct sandbox *sandbox, struct request *request, uint32_t type,
			const struct message *message, struct error *err);
void request_end_step(struct sandbox *sandbox, struct request *request);
void request_answer(struct sandbox *sandbox, struct request *request);
/* Takes over the reply. */
void request_reply(struct request *request, json_t *reply, int status);
/* With a NULL request, for the last background process. */
void request_refresh_after(struct sandbox *sandbox, struct request *request);
/* Whether it only reads or lists. What its caller would not look at waits for the next result. */
bool request_only_looks(const struct request *request);
void request_keep_news(struct request *request, const struct refresh_report *report);
void record_exec_denial(struct sandbox *sandbox, json_t *fields, const struct decision *decision,
			const char *why, struct result *result);

/* request_pipes.c */
int pipes_open(const struct sandbox *sandbox, struct request *request, struct error *err);
/* Three events, one for each pipe. */
void pipes_interest(const struct request *request, struct pollfd *events);
void pipes_serve(struct sandbox *sandbox, struct request *request, const struct pollfd *events);
bool pipes_take_input(struct sandbox *sandbox, struct request *request, struct slice bytes);
void pipes_end_input(struct sandbox *sandbox, struct request *request);
/* Whether the command has read up to limits.input, and there is more. */
bool pipes_are_starved(const struct request *request);
/* Tells the caller once its first chunk is read. Returns the time until the next look, or 0. */
int pipes_poll_input(struct request *request);
void pipes_note_read(struct sandbox *sandbox, uint32_t stream, uint64_t count);
/* Takes what a step has left in them. */
void pipes_collect(struct sandbox *sandbox, struct request *request);
/* After the last step. Background processes can write on, unheard. */
void pipes_let_go(struct sandbox *sandbox, struct request *request);
void pipes_close(struct pipes *pipes);

/* scope.c */
/* Whether a request may name this resolved path. */
bool is_in_scope(struct arena *arena, const struct sandbox *sandbox, const char *path);
