/* At the outer end, every frame that comes from `far` is hostile. */
#include "wire/tunnel.h"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/units.h"
#include "wire/sync.h"

enum {
	FRAMES_AT_ONCE = 64,
	STALL_MS = 5000,
	DELIVERY_MS = 60000,
	ON_NEAR = 0,
	ON_FAR,
	ON_FAR_OUTPUT,
	ON_PROXY,
	ON_OTHER,
	ON_STREAMS
};

struct held_exit {
	uint32_t command;
	struct buf wrapped;
	int64_t since;
	struct held_exit *next;
};

void tunnel_init(struct tunnel *tunnel, int near, int far, bool is_inside)
{
	size_t inward = FRAME_LIMIT_INWARD, outward = FRAME_LIMIT_OUTWARD;
	tunnel->near = (struct channel){ .fd = near, .limit = is_inside ? outward : inward };
	tunnel->far = (struct channel){ .fd = far,
					.limit = (is_inside ? inward : outward) + TUNNEL_OVERHEAD };
	tunnel->is_inside = is_inside;
	tunnel->last_stream = is_inside; /* odd numbers are given inside, and even ones outside */
	tunnel->proxy = tunnel->timeout_ms = -1;
	tunnel->has_more_near = tunnel->has_more_far = false;
}

static struct tunnel_stream socket_stream(uint32_t id, int fd)
{
	return (struct tunnel_stream){
		.id = id, .fd = fd, .is_socket = true, .reads = true, .writes = true
	};
}

void tunnel_add_sync(struct tunnel *tunnel, int socket)
{
	stream_add(tunnel, socket_stream(SYNC_STREAM, socket));
}

/* A stream that cannot be added has number 0, and the other end gets nothing for it. */
static void wrap(struct tunnel *tunnel, struct frame *frame, struct buf *wrapped)
{
	bool is_spawn = frame->type == MESSAGE_SPAWN;
	bool is_joined =
		is_spawn && frame->fd_count == 3 && same_open_file(frame->fds[1], frame->fds[2]);
	uint32_t id = 0;
	buf_add_u32(wrapped, frame->type);
	buf_add_u32(wrapped, (uint32_t)frame->fd_count);
	for (size_t i = 0; i < frame->fd_count; i++) {
		if (i != STDERR_FILENO || !is_joined) {
			int fd = take_fd(&frame->fds[i]);
			const struct tunnel_stream *stream =
				is_spawn && i == STDIN_FILENO
					? input_stream_for(tunnel, frame->stream, fd)
					: stream_add(tunnel,
						     (struct tunnel_stream){
							     tunnel->last_stream += 2,
							     is_spawn ? frame->stream : 0, fd,
							     !is_spawn, .reads = !is_spawn,
							     .writes = true, .is_awaited = true });
			id = stream ? stream->id : 0;
		}
		buf_add_u32(wrapped, id);
	}
	buf_add(wrapped, frame->payload.ptr, frame->payload.len);
}

static void send_wrapped(struct tunnel *tunnel, uint32_t stream, const struct buf *wrapped)
{
	channel_post(&tunnel->far, &(struct frame){ TUNNEL_FRAME, stream, slice_of(wrapped) });
}

static void accept_for_proxy(struct tunnel *tunnel)
{
	for (int fd; tunnel->stream_count < MOST_STREAMS &&
		     (fd = accept4(tunnel->proxy, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
		auto_buf struct buf wrapped = { 0 };
		wrap(tunnel, &(struct frame){ MESSAGE_PROXY, .fds = { fd }, .fd_count = 1 },
		     &wrapped);
		send_wrapped(tunnel, 0, &wrapped);
	}
}

static bool belongs_to(const struct tunnel_stream *stream, uint32_t command)
{
	return command == MAIN_COMMAND || stream->command == command;
}

/* The supervisor stops reading a command's pipes at its exit, so the output must go first. */
static void hold_exit(struct tunnel *tunnel, const struct frame *frame, struct buf *wrapped)
{
	struct held_exit **last = &tunnel->held;
	if (frame->stream == MAIN_COMMAND && tunnel->proxy >= 0)
		accept_for_proxy(tunnel);
	for (size_t i = 0; i < tunnel->stream_count && frame->type != MESSAGE_GONE; i++) {
		struct tunnel_stream *stream = tunnel->streams[i];
		int waiting = 0;
		if (!belongs_to(stream, frame->stream))
			continue;
		if (stream->reads)
			ioctl(stream->fd, FIONREAD, &waiting);
		/* At the very end a socket's bytes may still be on their way to it. */
		stream->awaited = stream->is_socket ? UINT64_MAX : stream->sent + (uint64_t)waiting;
	}
	while (*last)
		last = &(*last)->next;
	*last = must_have(malloc(sizeof **last));
	**last = (struct held_exit){ frame->stream, *wrapped, steady_clock_ms() };
	*wrapped = (struct buf){ 0 };
}

static bool is_owed(const struct tunnel_stream *stream)
{
	return stream->is_awaited && stream->delivered < stream->awaited &&
	       (stream->reads || stream->delivered < stream->sent);
}

/* The last exit waits for a connection only as long as cordon-egress would. Returns how long that
 * still is, or -1. */
static int cut_stalled(struct tunnel *tunnel)
{
	const struct held_exit *exit = tunnel->held;
	while (exit && exit->command != MAIN_COMMAND)
		exit = exit->next;
	if (!exit)
		return -1;
	int64_t moved = MAX(tunnel->last_receipt, exit->since);
	int64_t end = MIN(moved + STALL_MS, exit->since + DELIVERY_MS);
	int64_t left = end - steady_clock_ms();
	for (size_t i = 0; left <= 0 && i < tunnel->stream_count; i++)
		if (tunnel->streams[i]->is_socket && is_owed(tunnel->streams[i]))
			stream_reset(tunnel, tunnel->streams[i]);
	return left > 0 ? (int)left : -1;
}

static bool must_wait(const struct tunnel *tunnel, const struct held_exit *exit)
{
	for (const struct held_exit *older = tunnel->held; older != exit; older = older->next)
		if (older->command == exit->command || exit->command == MAIN_COMMAND)
			return true;
	for (size_t i = 0; i < tunnel->stream_count; i++)
		if (belongs_to(tunnel->streams[i], exit->command) && is_owed(tunnel->streams[i]))
			return true;
	return false;
}

static void release_exits(struct tunnel *tunnel)
{
	for (struct held_exit **link = &tunnel->held, *exit; (exit = *link);) {
		if (must_wait(tunnel, exit)) {
			link = &exit->next;
			continue;
		}
		send_wrapped(tunnel, exit->command, &exit->wrapped);
		*link = exit->next;
		buf_free(&exit->wrapped);
		free(exit);
	}
}

static void pass_outward(struct tunnel *tunnel, struct frame *frame)
{
	auto_buf struct buf wrapped = { 0 };
	if (frame->type == MESSAGE_PROXY && frame->fd_count == 1 && tunnel->is_inside) {
		tunnel->proxy = take_fd(&frame->fds[0]);
		return;
	}
	if (!tunnel->is_inside && frame->type == MESSAGE_INPUT_DONE)
		input_release(tunnel, frame->stream);
	if (tunnel->is_inside && frame->type == MESSAGE_EXITED)
		input_report(tunnel, frame->stream);
	wrap(tunnel, frame, &wrapped);
	if (tunnel->is_inside && (frame->type == MESSAGE_EXITED || frame->type == MESSAGE_GONE))
		hold_exit(tunnel, frame, &wrapped);
	else
		send_wrapped(tunnel, frame->stream, &wrapped);
}

static int open_stdio(struct tunnel *tunnel, struct frame *frame, const uint32_t *ids,
		      struct error *err)
{
	for (int fd = 0; fd < 3; fd++) {
		int ends[2];
		frame->fds[fd] = -1;
		if (fd == STDIN_FILENO)
			frame->fds[fd] = input_open(tunnel, frame->stream, ids[fd]);
		else if (fd == STDERR_FILENO && ids[fd] == ids[STDOUT_FILENO])
			frame->fds[fd] = fcntl(frame->fds[STDOUT_FILENO], F_DUPFD_CLOEXEC, 0);
		else if (ids[fd] && pipe2(ends, O_CLOEXEC) == 0 &&
			 stream_add(tunnel,
				    (struct tunnel_stream){ ids[fd], frame->stream, ends[0],
							    .reads = true, .is_awaited = true }))
			frame->fds[fd] = ends[1];
		if (frame->fds[fd] < 0)
			return fail(err, "there is no room for a command's pipes");
		/* In a microVM it is root's, and the user must open /dev/stdout. */
		fchmod(frame->fds[fd], 0666);
		frame->fd_count++;
	}
	return 0;
}

/* Returns whether the frame is still to be passed on. */
static bool open_connection(struct tunnel *tunnel, struct frame *frame, uint32_t id)
{
	int ends[2] = { -1, -1 };
	bool is_open = id &&
		       tunnel->connect_pair(tunnel, frame->type == MESSAGE_PROXY, ends) == 0 &&
		       stream_add(tunnel, socket_stream(id, ends[0]));
	if (!is_open) {
		close_fd(&ends[1]);
		channel_post(&tunnel->far, &(struct frame){ TUNNEL_RESET, id });
	}
	frame->fds[0] = ends[1];
	frame->fd_count = ends[1] >= 0;
	return frame->fd_count || frame->type == MESSAGE_DIALLED;
}

static int unwrap(struct tunnel *tunnel, const struct frame *wrapped, struct error *err)
{
	struct frame frame = { .stream = wrapped->stream, .payload = wrapped->payload };
	uint32_t count, ids[3] = { 0 };
	bool is_whole = slice_take_u32(&frame.payload, &frame.type) &&
			slice_take_u32(&frame.payload, &count) &&
			(count == 0 || count == (tunnel->is_inside ? 3 : 1));
	for (uint32_t i = 0; is_whole && i < count; i++)
		is_whole = slice_take_u32(&frame.payload, &ids[i]);
	if (!is_whole || (count == 1 && ids[0] && (ids[0] % 2 == 0 || stream_find(tunnel, ids[0]))))
		return fail(err, "a frame is malformed");
	if (count == 3 && open_stdio(tunnel, &frame, ids, err) < 0) {
		frame_close(&frame);
		return -1;
	}
	/* The supervisor reads no more output of a command that it has killed. */
	for (size_t i = 0;
	     i < tunnel->stream_count && tunnel->is_inside && frame.type == MESSAGE_KILL; i++)
		tunnel->streams[i]->is_awaited &= tunnel->streams[i]->command != frame.stream;
	if (tunnel->is_inside && frame.type == MESSAGE_INPUT_DONE)
		input_release(tunnel, frame.stream);
	else if (count != 1 || open_connection(tunnel, &frame, ids[0]))
		channel_post(&tunnel->near, &frame);
	return 0;
}

static enum channel_state read_side(struct tunnel *tunnel, struct channel *side, struct error *err)
{
	struct frame frame;
	enum channel_state state = CHANNEL_FRAME;
	for (int count = 0; count < FRAMES_AT_ONCE &&
			    (state = channel_receive(side, &frame, err)) == CHANNEL_FRAME;
	     count++) {
		int status = 0;
		if (side == &tunnel->near)
			pass_outward(tunnel, &frame);
		else if (frame.fd_count)
			status = fail(err, "descriptors came through the tunnel");
		else
			status = frame.type == TUNNEL_FRAME ? unwrap(tunnel, &frame, err)
							    : stream_handle(tunnel, &frame, err);
		frame_close(&frame);
		if (status < 0)
			return CHANNEL_BROKEN;
	}
	return state;
}

static struct pollfd interest_in(const struct channel *side, bool reads)
{
	return (struct pollfd){ reads || side->first ? side->fd : -1,
				(short)(channel_events(side) & (reads ? ~0 : ~POLLIN)) };
}

enum channel_state tunnel_turn(struct tunnel *tunnel, int also, bool *also_ready, struct error *err)
{
	struct pollfd *events = tunnel->events;
	size_t streams = tunnel->stream_count;
	/* Inside, far is always read, so the two ends cannot wait for each other. */
	bool reads_far =
		tunnel->is_inside || (!channel_is_congested(&tunnel->near) &&
				      tunnel->far.waiting_bytes < 4 * (size_t)FRAME_LIMIT_INWARD);
	bool reads_near = !channel_is_congested(&tunnel->far);
	events[ON_NEAR] = interest_in(&tunnel->near, reads_near);
	events[ON_FAR] = interest_in(&tunnel->far, reads_far);
	events[ON_FAR_OUTPUT] = (struct pollfd){ -1, POLLOUT };
	if (tunnel->far.is_plain) {
		events[ON_FAR].events = POLLIN;
		events[ON_FAR_OUTPUT].fd = tunnel->far.first ? tunnel->far.output : -1;
	}
	events[ON_PROXY] =
		(struct pollfd){ reads_near && streams < MOST_STREAMS ? tunnel->proxy : -1,
				 POLLIN };
	events[ON_OTHER] = (struct pollfd){ also, POLLIN };
	for (size_t i = 0; i < streams; i++) {
		short wanted = stream_interest(tunnel, tunnel->streams[i]);
		events[ON_STREAMS + i] =
			(struct pollfd){ wanted ? tunnel->streams[i]->fd : -1, wanted };
	}
	bool is_busy = (reads_near && tunnel->has_more_near) || (reads_far && tunnel->has_more_far);
	if (poll(events, ON_STREAMS + streams, is_busy ? 0 : tunnel->timeout_ms) < 0)
		return errno == EINTR ? CHANNEL_IDLE : fail_errno(err, "cannot wait for events");
	*also_ready = events[ON_OTHER].revents;
	for (size_t i = 0; i < streams; i++)
		if (events[ON_STREAMS + i].revents)
			stream_serve(tunnel, tunnel->streams[i], events[ON_STREAMS + i].revents);
	if (events[ON_PROXY].revents)
		accept_for_proxy(tunnel);
	enum channel_state near = CHANNEL_IDLE, far = CHANNEL_IDLE;
	if (reads_far && (events[ON_FAR].revents || tunnel->has_more_far))
		tunnel->has_more_far =
			(far = read_side(tunnel, &tunnel->far, err)) == CHANNEL_FRAME;
	if (far > CHANNEL_CLOSED && reads_near &&
	    (events[ON_NEAR].revents || tunnel->has_more_near))
		tunnel->has_more_near =
			(near = read_side(tunnel, &tunnel->near, err)) == CHANNEL_FRAME;
	int stall_ms = cut_stalled(tunnel),
	    report_ms = tunnel->is_inside ? input_report_due(tunnel) : -1;
	tunnel->timeout_ms =
		stall_ms < 0 || (report_ms >= 0 && report_ms < stall_ms) ? report_ms : stall_ms;
	release_exits(tunnel);
	streams_prune(tunnel);
	struct error unsent; /* a side that has gone shows when it is read */
	channel_flush(&tunnel->near, &unsent);
	channel_flush(&tunnel->far, &unsent);
	return MIN(far, near);
}
