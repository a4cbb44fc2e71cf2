/* One request to a live sandbox's supervisor. */
#pragma once

#include "record/store.h"
#include "wire/control.h"

struct call {
	struct channel channel;
	bool is_announced_elsewhere; /* its supervisor shares the caller's stderr, and asks there */
	bool is_queued;
	bool wants_input;    /* call_send_input may be called once */
	uint64_t input_read; /* inside: after the first chunk, and once it is done */
	struct buf reply_text;
	json_t *reply; /* once it is done: the result, or what else was asked for */
	int status;    /* what `cordon exec` would exit with */
};
#define NO_CALL ((struct call){ .channel = NO_CHANNEL })

enum call_event {
	CALL_FAILED = -1,
	CALL_IDLE,      /* poll for channel_events, and call again */
	CALL_STDOUT,    /* with the bytes */
	CALL_STDERR,    /* with the bytes */
	CALL_ASKS,      /* the request waits for a person; with the approval, in JSON */
	CALL_CONGESTED, /* a connection from inside does; likewise */
	CALL_ANSWERED,  /* the request waits no longer */
	CALL_DONE,
};

/* An order of one step. The words are not copied. */
struct order order_of(struct arena *arena, uint32_t kind, const char *const *words, size_t count);

/* Reads a JSON list of argv lists. The words are copied. */
int order_take_steps(struct arena *arena, const json_t *steps, struct order *order,
		     struct error *err);

/* err->code is ECONNREFUSED when no supervisor listens. */
int call_open(struct call *call, const struct run *run, const struct order *order,
	      struct error *err);
/* Never blocks. The bytes last until the next call. */
enum call_event call_next(struct call *call, struct slice *bytes, struct error *err);
/* At most CONTROL_CHUNK bytes. None at all ends the input. */
void call_send_input(struct call *call, const void *bytes, size_t len);
void call_signal(struct call *call, int number);
/* Hanging up kills whatever the request still runs. */
void call_close(struct call *call);

/* For the kinds that the supervisor answers by itself. Fails with the reason if it refuses. */
int call_briefly(struct call *call, const struct run *run, const struct order *order,
		 struct error *err);

/* Adds why the sandbox has ended, if it has, to a request's error. Returns -1. */
int explain_failed_call(struct arena *arena, const struct run *run, struct error *err);
/* A result's notices and reason, on stderr. */
void say_notices(const json_t *result);
