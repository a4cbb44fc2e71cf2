#include "base/stderr_tail.h"

#include <poll.h>
#include <string.h>

enum {
	TAIL_LEN = 1200,
	TIMEOUT_MS = 300,
	MOST_READS = 100
};

void stderr_tail_read(struct stderr_tail *words)
{
	ssize_t got = read(words->fd, buf_reserve(&words->tail, TAIL_LEN), TAIL_LEN);
	if (got <= 0) {
		close_fd(&words->fd);
		return;
	}
	buf_commit(&words->tail, words->is_final ? 0 : (size_t)got);
	/* A kernel gives the cause of its panic before a long trace. */
	const char *trace = strstr(words->tail.data, "Call Trace:");
	if (trace)
		buf_truncate(&words->tail, (size_t)(trace - words->tail.data));
	words->is_final |= trace != NULL;
	if (words->tail.len > TAIL_LEN)
		buf_drop_front(&words->tail, words->tail.len - TAIL_LEN);
}

const char *stderr_tail_line(struct stderr_tail *words)
{
	struct buf *tail = &words->tail;
	size_t kept = 0;
	for (int reads = 0; reads < MOST_READS && words->fd >= 0 &&
			    poll(&(struct pollfd){ words->fd, POLLIN, 0 }, 1, TIMEOUT_MS) > 0;
	     reads++)
		stderr_tail_read(words);
	for (size_t i = 0; i < tail->len; i++) {
		bool is_blank = strchr(" \r\n", tail->data[i]);
		if (!is_blank)
			tail->data[kept++] = tail->data[i];
		else if (kept && tail->data[kept - 1] != ' ')
			tail->data[kept++] = ' ';
	}
	buf_truncate(tail, kept && tail->data[kept - 1] == ' ' ? kept - 1 : kept);
	return tail->len ? tail->data : "it ended without a word";
}

void stderr_tail_close(struct stderr_tail *words)
{
	close_fd(&words->fd);
	buf_free(&words->tail);
}
