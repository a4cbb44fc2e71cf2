/* The transport: one JSON message a line, in both directions, without ever blocking on either. */
#include <signal.h>
#include <string.h>

#include "base/file.h"
#include "mcp/session.h"

enum {
	READ_SIZE = 64 << 10,
	/* For a client that pipes in its calls and closes at once. */
	LAST_CALLS_MS = 1000
};

struct inbox {
	struct buf line;
	bool is_oversized; /* so the rest of the line is dropped */
	int64_t closed_at;
};

static void take_bytes(struct session *session, struct inbox *inbox, struct slice bytes)
{
	for (bool ends_line = true; ends_line;) {
		struct slice part = bytes;
		ends_line = slice_take_until(&bytes, '\n', &part);
		part = ends_line ? part : bytes;
		if (!inbox->is_oversized && inbox->line.len + part.len > LARGEST_MESSAGE) {
			inbox->is_oversized = true;
			buf_free(&inbox->line);
			rpc_refuse_oversized(session);
		}
		if (!inbox->is_oversized)
			buf_add(&inbox->line, part.ptr, part.len);
		if (ends_line) {
			rpc_handle(session, slice_of(&inbox->line));
			buf_free(&inbox->line);
			inbox->is_oversized = false;
		}
	}
}

static int receive(struct session *session, struct inbox *inbox, struct error *err)
{
	static uint8_t chunk[READ_SIZE];
	ssize_t got = read(STDIN_FILENO, chunk, sizeof chunk);
	if (got < 0 && errno != ECONNRESET)
		return errno == EAGAIN || errno == EINTR ? 0 : fail_errno(err, "cannot read stdin");
	if (got <= 0)
		inbox->closed_at = steady_clock_ms();
	take_bytes(session, inbox,
		   got > 0 ? (struct slice){ chunk, (size_t)got } : slice_of_text("\n"));
	return 0;
}

static int deliver(struct buf *outbox, struct error *err)
{
	ssize_t sent = outbox->len ? write(STDOUT_FILENO, outbox->data, outbox->len) : 0;
	if (sent > 0)
		buf_drop_front(outbox, (size_t)sent);
	return sent < 0 && errno != EAGAIN && errno != EINTR
		       ? fail_errno(err, "cannot write to stdout")
		       : 0;
}

/* Returns 1 to go on. */
static int take_turn(struct session *session, struct inbox *inbox, struct error *err)
{
	static struct pollfd events[2 + MOST_JOBS];
	int sleep_ms = jobs_advance(session);
	if (deliver(&session->outbox, err) < 0)
		return err->code == EPIPE ? 0 : -1;
	if (inbox->closed_at) {
		int64_t left = inbox->closed_at + LAST_CALLS_MS - steady_clock_ms();
		if (left <= 0 || (!jobs_are_awaited(session) && !session->outbox.len))
			return 0;
		sleep_ms = sleep_ms >= 0 && sleep_ms < left ? sleep_ms : (int)left;
	}
	/* A client that reads no answers gets no more calls taken, but its leaving is noticed. */
	bool reads = session->outbox.len < LARGEST_MESSAGE;
	events[0] =
		(struct pollfd){ inbox->closed_at ? -1 : STDIN_FILENO, reads ? POLLIN : POLLRDHUP };
	events[1] = (struct pollfd){ session->outbox.len ? STDOUT_FILENO : -1, POLLOUT };
	if (poll(events, 2 + jobs_interest(session, events + 2), sleep_ms) < 0)
		return errno == EINTR ? 1 : fail_errno(err, "cannot wait for the client");
	return events[0].revents && receive(session, inbox, err) < 0 ? -1 : 1;
}

int mcp_serve(const struct served *served, struct error *err)
{
	struct session session = { served };
	struct inbox inbox = { 0 };
	int status, flags = fcntl(STDOUT_FILENO, F_GETFL);
	(void)signal(SIGPIPE, SIG_IGN);
	/* A terminal is shared with a shell, which would be left with the flag. */
	if (!isatty(STDOUT_FILENO))
		set_nonblocking(STDOUT_FILENO);
	while ((status = take_turn(&session, &inbox, err)) > 0)
		continue;
	fcntl(STDOUT_FILENO, F_SETFL, flags);
	jobs_close(&session);
	buf_free(&session.outbox);
	buf_free(&inbox.line);
	return status;
}
