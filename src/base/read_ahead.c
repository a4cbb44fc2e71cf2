#include "base/read_ahead.h"

#include <string.h>
#include <sys/ioctl.h>

#include "base/arena.h"
#include "base/file.h"

struct pollfd read_ahead_interest(const struct read_ahead *input)
{
	if (!input->peeked)
		return (struct pollfd){ input->fd, POLLIN };
	/* A hang-up is reported unasked. */
	return (struct pollfd){ input->has_hung_up ? -1 : input->fd };
}

static ssize_t peek(int fd, void *bytes, size_t len)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;
	auto_close int reader = ends[0], writer = ends[1];
	ssize_t got = tee(fd, writer, len, SPLICE_F_NONBLOCK);
	return got > 0 ? read(reader, bytes, (size_t)got) : got;
}

/* The end can be passed on at once, if nothing lies between it and what was peeked at. */
static ssize_t peek_at_end(struct read_ahead *input)
{
	struct pollfd event = { input->fd };
	int waiting = 0;
	if (poll(&event, 1, 0) > 0 && ioctl(input->fd, FIONREAD, &waiting) == 0 &&
	    (size_t)waiting <= input->peeked)
		return 0;
	input->has_hung_up = event.revents;
	errno = EAGAIN;
	return -1;
}

ssize_t read_ahead_next(struct read_ahead *input, void *bytes, size_t len)
{
	struct stat st;
	if (input->peeked)
		return peek_at_end(input);
	bool peeks =
		input->peeks && !input->given && fstat(input->fd, &st) == 0 && S_ISFIFO(st.st_mode);
	ssize_t got = peeks ? peek(input->fd, bytes, len) : read(input->fd, bytes, len);
	if (got <= 0)
		return got;
	input->given += (uint64_t)got;
	if (peeks) {
		input->chunk = bytes;
		input->peeked = (size_t)got;
	}
	return got;
}

static bool is_chunk(const struct read_ahead *input, const char *bytes, ssize_t got, size_t len)
{
	return got == (ssize_t)len && memcmp(bytes, input->chunk, len) == 0;
}

/* Another reader of the pipe may have taken the chunk. What follows it must then stay. */
static bool consume(struct read_ahead *input, size_t len)
{
	auto_free char *bytes = must_have(malloc(len + 1));
	input->peeked = 0;
	return !len || (is_chunk(input, bytes, peek(input->fd, bytes, len), len) &&
			is_chunk(input, bytes, read(input->fd, bytes, len), len));
}

bool read_ahead_note(struct read_ahead *input, uint64_t count)
{
	return !input->peeked || count < input->peeked || consume(input, input->peeked);
}

bool read_ahead_give_back(struct read_ahead *input, uint64_t count)
{
	if (input->peeked)
		return consume(input, count < input->peeked ? (size_t)count : input->peeked);
	if (count < input->given)
		lseek(input->fd, -(off_t)(input->given - count), SEEK_CUR);
	return true;
}
