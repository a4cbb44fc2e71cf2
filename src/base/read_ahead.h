/*
 * The operator's stdin, read ahead for a command that may not want it. What the command leaves is
 * kept for the next program in a script. A file is rewound. A pipe cannot be, so its first chunk
 * is only peeked at, and no more is read until the command has taken all of that.
 */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define INPUT_WAS_SHARED \
	"another program read the same input from the pipe as the command did; give each a pipe " \
	"of its own"

struct read_ahead {
	int fd;
	bool peeks;        /* if it is a pipe */
	uint64_t given;    /* by read_ahead_next */
	size_t peeked;     /* of those, how many are still in the pipe */
	const void *chunk; /* those bytes, in the caller's buffer */
	bool has_hung_up;  /* with more in the pipe than was peeked at */
};

/* What to wait for before read_ahead_next. */
struct pollfd read_ahead_interest(const struct read_ahead *input);
/*
 * Like read. EAGAIN while the command has yet to take what was peeked at, and for that long the
 * caller leaves its buffer as it is.
 */
ssize_t read_ahead_next(struct read_ahead *input, void *bytes, size_t len);
/* count is how many bytes the command has read in all. False means INPUT_WAS_SHARED. */
bool read_ahead_note(struct read_ahead *input, uint64_t count);
bool read_ahead_give_back(struct read_ahead *input, uint64_t count);

/* No event tells that a pipe has been read from. How long to wait before the next look. */
static inline int next_look_ms(int last_ms)
{
	return last_ms <= 0 ? 1 : last_ms < 50 ? 2 * last_ms : 100;
}
