/*
 * Carries stdin, stdout and stderr between the operator and pipes that go inside, and counts them.
 * Each has a thread, since the operator's descriptors may block and the deadline may not wait.
 */
#pragma once

#include <termios.h>

#include "confine/identity.h"
#include "record/capture.h"
#include "stdio/terminal_filter.h"

struct relay_settings {
	uint64_t input_limit, output_limit;
	size_t capture_size;   /* 0 passes the output through */
	uint32_t terminal_fds; /* these share one stream */
	const struct identity *owner;
	bool is_tunnelled; /* stdin is read ahead, and relay_note_read says how much was used */
	/* Where the terminal is raw, the modes that it had before; or NULL. */
	const struct termios *keys;
};

struct relay;

/* inner gets the three descriptors for the workload, which the caller then owns. */
struct relay *relay_open(const struct relay_settings *settings, int inner[3], struct error *err);
int relay_start(struct relay *relay, struct error *err);

struct relay_state {
	bool input_over_limit, output_over_limit;
	bool drained;    /* all output has been passed on */
	int write_error; /* errno, when output was lost */
	int read_error;  /* errno, when input was lost; the workload gets no end, so end the run */
	bool input_was_shared; /* see read_ahead.h; end the run */
};
/* Becomes readable when the state changes. */
int relay_event_fd(const struct relay *relay);
struct relay_state relay_poll(struct relay *relay);

void relay_note_read(struct relay *relay, uint64_t count);
/* Whether the operator has typed the key for this signal. */
bool relay_saw_key(const struct relay *relay, int number);
/* When the last key came, on the steady clock. */
int64_t relay_typed_at(const struct relay *relay);
/*
 * Takes the terminal from an interactive workload: its output waits, and keys come out of *keys.
 * Returns what it has done to the terminal, or NULL while a write of its own is stuck.
 */
const struct terminal_filter *relay_borrow(struct relay *relay, int *keys);
void relay_give_back(struct relay *relay);
void relay_stop_input(struct relay *relay);
/* NULL unless the stream was captured to its end. */
const struct capture *relay_capture(struct relay *relay, int fd);
/* "" unless the stream has ended. */
const char *relay_tail(const struct relay *relay, int fd);
void relay_close(struct relay *relay);
