#include "programs/egress/flow.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

/* Few pipes, since they count against an allowance that the user's other programs share. */
enum {
	PIPE_SIZE = 1 << 20,
	MAX_PIPES = 16,
	SPARE_PIPES = 2,
	READ_STEP = 16 << 10
};

static struct {
	int ends[SPARE_PIPES][2];
	size_t count;
} spares;
static size_t open_pipes;

bool ready_now(int fd, short event)
{
	struct pollfd asked = { fd, event };
	return poll(&asked, 1, 0) == 1 && asked.revents == event;
}

static bool borrow_pipe(struct flow *flow)
{
	if (spares.count) {
		spares.count--;
		flow->pipe[0] = spares.ends[spares.count][0];
		flow->pipe[1] = spares.ends[spares.count][1];
		return true;
	}
	if (open_pipes == MAX_PIPES || pipe2(flow->pipe, O_NONBLOCK | O_CLOEXEC) < 0)
		return false;
	open_pipes++;
	fcntl(flow->pipe[0], F_SETPIPE_SZ, PIPE_SIZE);
	return true;
}

static void return_pipe(struct flow *flow)
{
	if (flow->in_pipe == 0 && spares.count < SPARE_PIPES) {
		spares.ends[spares.count][0] = flow->pipe[0];
		spares.ends[spares.count++][1] = flow->pipe[1];
	} else {
		close(flow->pipe[0]);
		close(flow->pipe[1]);
		open_pipes--;
	}
	flow->in_pipe = 0;
}

void flow_release(struct flow *flow)
{
	if (flow->in_pipe)
		return_pipe(flow);
	buf_free(&flow->out);
}

bool flow_flush(struct flow *flow)
{
	/* The end is passed on next, and can share a packet with the last bytes. */
	int flags = MSG_NOSIGNAL | (flow->ended && !flow->cut ? MSG_MORE : 0);
	while ((flow->out.len || flow->in_pipe) && flow->to->writable && !flow->broken) {
		ssize_t sent = flow->out.len
				       ? send(flow->to->fd, flow->out.data, flow->out.len, flags)
				       : splice(flow->pipe[0], NULL, flow->to->fd, NULL,
						flow->in_pipe, SPLICE_F_NONBLOCK);
		if (sent < 0 && errno == EAGAIN)
			flow->to->writable = false;
		else if (sent <= 0)
			flow->broken = true;
		else if (flow->out.len)
			buf_drop_front(&flow->out, (size_t)sent);
		else if ((flow->in_pipe -= (size_t)sent) == 0)
			return_pipe(flow);
		flow->total += sent > 0 ? (uint64_t)sent : 0;
	}
	if (flow->broken)
		flow_release(flow);
	else if (flow->out.len == 0)
		buf_free(&flow->out);
	return flow->out.len == 0 && flow->in_pipe == 0;
}

static size_t note_reading(struct flow *flow, ssize_t got)
{
	if (got < 0 && errno == EAGAIN) {
		flow->from->readable = false;
	} else if (got <= 0) {
		flow->ended = true;
		flow->cut = got < 0;
	}
	return got > 0 ? (size_t)got : 0;
}

static size_t receive(struct flow *flow, struct buf *into, uint64_t most)
{
	char bytes[READ_STEP];
	if (flow->ended || !flow->from->readable)
		return 0;
	size_t got = note_reading(
		flow, recv(flow->from->fd, bytes, most < READ_STEP ? (size_t)most : READ_STEP, 0));
	if (got && into)
		buf_add(into, bytes, got);
	return got;
}

size_t flow_read(struct flow *flow, struct buf *inbox)
{
	return receive(flow, inbox, READ_STEP);
}

size_t flow_take(struct flow *flow, uint64_t most)
{
	if (flow->is_bulk && flow->from->readable && !flow->ended && borrow_pipe(flow)) {
		ssize_t got =
			splice(flow->from->fd, NULL, flow->pipe[1], NULL,
			       most < PIPE_SIZE ? (size_t)most : PIPE_SIZE, SPLICE_F_NONBLOCK);
		flow->in_pipe = got > 0 ? (size_t)got : 0;
		if (flow->in_pipe)
			return flow->in_pipe;
		return_pipe(flow);
		if (got < 0 && errno != EAGAIN)
			return note_reading(flow, got);
	}
	/* splice also comes back empty at an urgent byte, so only recv can tell that there is no
	 * more. */
	size_t got = receive(flow, &flow->out, most);
	flow->is_bulk = got == READ_STEP || (flow->is_bulk && got == 0);
	/* This recv is due anyway. Before the send, it shows whether these bytes are the last. */
	most = MIN(most, READ_STEP);
	if (got && got < most)
		got += receive(flow, &flow->out, most - got);
	return got;
}
