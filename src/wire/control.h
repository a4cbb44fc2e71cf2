/*
 * Between a supervisor and the commands that talk to it, over a socket in the run's folder, which
 * no sandbox can reach. A connection carries one request, or after REQUEST_EXPORT_LOCK, further
 * ones.
 */
#pragma once

#include <sys/un.h>

#include "wire/message.h"

#define CONTROL_SOCKET "control"

enum {
	CONTROL_VERSION = 3,
	CONTROL_CHUNK = 64 << 10,
	REQUEST_MAX_BYTES = 2 << 20,
	CONTROL_LARGEST_FRAME = 256 << 20, /* an export's record, or an approval */
	REQUEST_MAX_STEPS = 256,
	REQUEST_MAX_CAPTURE = 64 << 20,
};

enum control_message {
	/* To the supervisor. */
	CONTROL_REQUEST = 1, /* a struct order */
	CONTROL_INPUT,       /* bytes, once for each CONTROL_WANT_INPUT; none for the end */
	CONTROL_SIGNAL,      /* the stream is the signal */
	CONTROL_RESIZE, /* the stream has the rows in its upper half, and the columns in its lower
			 */

	/* From it. */
	CONTROL_WANT_INPUT = 101,
	CONTROL_STDOUT,
	CONTROL_STDERR,
	CONTROL_WAITING, /* an approval, in JSON; the stream is 1 if the request itself waits */
	CONTROL_ANSWERED,
	CONTROL_REPLY,      /* a part of the reply's JSON */
	CONTROL_INPUT_READ, /* a message: how many bytes of the input were read inside */
	CONTROL_DONE,       /* the stream is the exit status */
	CONTROL_QUEUED,     /* behind a sync, which can take minutes */
};

/* The first kinds are those of enum task, with the same words. */
enum request_kind {
	REQUEST_APPROVALS = OPERATION_COUNT, /* no words */
	REQUEST_ANSWER,        /* id, one of answer_names, "terminal" or "command-line" */
	REQUEST_EXPORT_LOCK,   /* no words */
	REQUEST_RECORD_EXPORT, /* the event's fields, in JSON */
	REQUEST_CHANGES,       /* no words; all so far, in a workspace that is not staged */
	REQUEST_GRANT,         /* the option, such as "allow", and its value */
	REQUEST_REVOKE,        /* likewise */
	REQUEST_KIND_COUNT
};

enum answer {
	ANSWER_DENY,
	ANSWER_DENY_FOR_RUN,
	ANSWER_ONCE,
	ANSWER_FOR_RUN,
	ANSWER_FOR_PROJECT,
	ANSWER_COUNT
};
extern const char *const answer_names[ANSWER_COUNT];

/* What a client asks for. */
struct order {
	uint32_t kind;
	uint32_t capture_size; /* 0 sends the output as it comes */
	uint64_t timeout_ms;   /* 0 for commands.timeout */
	bool has_input;
	bool joins_output; /* stderr goes with stdout, which keeps their order */
	bool lists_steps;  /* in the result, even if there is only one */
	bool is_shell; /* the operator's own, which no rule is asked about; its words are ignored */
	bool has_terminal; /* with this size and these modes */
	uint32_t rows, columns;
	struct termios modes;
	const char *cwd;  /* "" or NULL for the top of the workspace */
	const char *user; /* "" or NULL for the policy's */
	string_list env;
	VEC(string_list) steps; /* only commands may have more than one */
};

/* Through /proc, since the folder's own path may be too long for an address. */
struct sockaddr_un control_address(int run_dir);
void order_encode(const struct order *order, struct buf *out);
/* The strings are copied into the arena. */
int order_decode(struct arena *arena, struct slice payload, struct order *order, struct error *err);
