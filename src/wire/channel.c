#include "wire/channel.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/arena.h"

enum {
	READ_STEP = 16384,
	CONGESTED_BYTES = 1 << 20,
	CONGESTED_FDS = 128
};

union fd_space {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(FRAME_MAX_FDS * sizeof(int))];
};

/* Frames that leave in one call. Only the first may have descriptors, which arrive with it. */
struct payload {
	struct buf bytes;
	size_t sent;
	struct frame carrier;
	struct payload *next;
};

void channel_post(struct channel *channel, struct frame *frame)
{
	if (!channel->last || frame->fd_count || channel->last->bytes.len > READ_STEP) {
		struct payload *payload = must_have(calloc(1, sizeof *payload));
		payload->carrier = *frame;
		*(channel->last ? &channel->last->next : &channel->first) = payload;
		channel->last = payload;
	}
	struct buf *bytes = &channel->last->bytes;
	size_t before = bytes->len;
	buf_add_u32(bytes, frame->type);
	buf_add_u32(bytes, frame->stream);
	buf_add_u32(bytes, (uint32_t)frame->fd_count);
	buf_add_u32(bytes, (uint32_t)frame->payload.len);
	buf_add(bytes, frame->payload.ptr, frame->payload.len);
	channel->waiting_bytes += bytes->len - before;
	channel->waiting_fds += frame->fd_count;
	frame->fd_count = 0;
}

static void take_from_first(struct channel *channel, size_t len)
{
	struct payload *payload = channel->first;
	channel->waiting_bytes -= len;
	channel->waiting_fds -= payload->carrier.fd_count;
	frame_close(&payload->carrier);
	payload->sent += len;
	if (payload->sent < payload->bytes.len)
		return;
	channel->first = payload->next;
	channel->last = payload->next ? channel->last : NULL;
	buf_free(&payload->bytes);
	free(payload);
}

static void drop_all_waiting(struct channel *channel)
{
	while (channel->first)
		take_from_first(channel, channel->first->bytes.len - channel->first->sent);
}

int channel_flush(struct channel *channel, struct error *err)
{
	while (channel->first) {
		struct payload *payload = channel->first;
		union fd_space space = { 0 };
		struct iovec bytes = { payload->bytes.data + payload->sent,
				       payload->bytes.len - payload->sent };
		struct msghdr message = { .msg_iov = &bytes, .msg_iovlen = 1 };
		size_t size = payload->carrier.fd_count * sizeof(int);
		if (size) {
			space.header = (struct cmsghdr){ CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS };
			memcpy(space.bytes + CMSG_LEN(0), payload->carrier.fds, size);
			message.msg_control = &space;
			message.msg_controllen = CMSG_SPACE(size);
		}
		ssize_t sent =
			channel->is_plain
				? write(channel->output, bytes.iov_base, bytes.iov_len)
				: sendmsg(channel->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
		if (sent < 0 && (errno == EAGAIN || errno == ETOOMANYREFS))
			return 0;
		if (sent < 0) {
			error_format(err, errno, "cannot write to the channel");
			drop_all_waiting(channel);
			/* The stream now has a gap, so the other end must see it close. */
			shutdown(channel->fd, SHUT_WR);
			return -1;
		}
		take_from_first(channel, (size_t)sent);
	}
	return 0;
}

int channel_flush_fully(struct channel *channel, struct error *err)
{
	int status;
	while ((status = channel_flush(channel, err)) == 0 && channel->first)
		poll(&(struct pollfd){ channel->is_plain ? channel->output : channel->fd, POLLOUT },
		     1, -1);
	return status;
}

short channel_events(const struct channel *channel)
{
	return channel->first ? POLLIN | POLLOUT : POLLIN;
}

bool channel_is_congested(const struct channel *channel)
{
	return channel->waiting_bytes > CONGESTED_BYTES || channel->waiting_fds > CONGESTED_FDS;
}

void message_encode(struct message message, struct buf *out)
{
	array_each(number, message.number)
		buf_add_u64(out, *number);
	buf_add_string(out, message.text ? message.text : "");
}

bool message_decode(struct slice payload, struct message *message)
{
	array_each(number, message->number)
		if (!slice_take_u64(&payload, number))
			return false;
	return slice_take_string(&payload, &message->text) && payload.len == 0;
}

void channel_post_message(struct channel *channel, uint32_t type, uint32_t stream,
			  struct message message, int fd)
{
	auto_buf struct buf payload = { 0 };
	message_encode(message, &payload);
	channel_post(channel, &(struct frame){ type, stream, slice_of(&payload), { fd }, fd >= 0 });
}

static enum channel_state take_frame(struct channel *channel, struct frame *frame,
				     struct error *err)
{
	struct slice in = slice_of(&channel->arrived);
	uint32_t fd_count, len;
	*frame = (struct frame){ 0 };
	if (!slice_skip(&in, channel->consumed) || !slice_take_u32(&in, &frame->type) ||
	    !slice_take_u32(&in, &frame->stream) || !slice_take_u32(&in, &fd_count) ||
	    !slice_take_u32(&in, &len))
		return CHANNEL_IDLE;
	if (len > channel->limit)
		return fail(err, "a frame of %u bytes is over the limit of %zu", len,
			    channel->limit);
	if (fd_count > FRAME_MAX_FDS || fd_count > channel->fd_count)
		return fail(err, "a frame names descriptors that did not arrive");
	if (!slice_take(&in, len, &frame->payload))
		return CHANNEL_IDLE;
	channel->consumed = channel->arrived.len - in.len;
	frame->fd_count = fd_count;
	channel->fd_count -= fd_count;
	memcpy(frame->fds, channel->fds, fd_count * sizeof(int));
	memmove(channel->fds, channel->fds + fd_count, channel->fd_count * sizeof(int));
	return CHANNEL_FRAME;
}

static int keep_descriptors(struct channel *channel, struct msghdr *message)
{
	int status = message->msg_flags & MSG_CTRUNC ? -1 : 0;
	struct cmsghdr *header = CMSG_FIRSTHDR(message);
	if (!header || header->cmsg_type != SCM_RIGHTS)
		return status;
	for (size_t at = CMSG_LEN(0); at < header->cmsg_len; at += sizeof(int)) {
		int fd;
		memcpy(&fd, (char *)header + at, sizeof fd);
		if (channel->fd_count < ARRAY_LEN(channel->fds)) {
			channel->fds[channel->fd_count++] = fd;
		} else {
			close(fd);
			status = -1;
		}
	}
	return status;
}

enum channel_state channel_receive(struct channel *channel, struct frame *frame, struct error *err)
{
	enum channel_state state;
	while ((state = take_frame(channel, frame, err)) == CHANNEL_IDLE) {
		buf_drop_front(&channel->arrived, channel->consumed);
		channel->consumed = 0;
		union fd_space space;
		struct iovec room = { buf_reserve(&channel->arrived, READ_STEP), READ_STEP };
		struct msghdr message = { .msg_iov = &room,
					  .msg_iovlen = 1,
					  .msg_control = &space,
					  .msg_controllen = channel->is_plain ? 0 : sizeof space };
		ssize_t got = channel->is_plain ? read(channel->fd, room.iov_base, room.iov_len)
						: recvmsg(channel->fd, &message,
							  MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
		if (got < 0 && errno == EAGAIN)
			return CHANNEL_IDLE;
		if (got == 0 || (got < 0 && errno == ECONNRESET))
			return CHANNEL_CLOSED;
		if (got < 0)
			return fail_errno(err, "cannot read the channel");
		buf_commit(&channel->arrived, (size_t)got);
		if (keep_descriptors(channel, &message) < 0)
			return fail(err, "more descriptors arrived than can be held");
	}
	return state;
}

enum channel_state channel_await(struct channel *channel, struct frame *frame, int timeout_ms,
				 struct error *err)
{
	enum channel_state state;
	while ((state = channel_receive(channel, frame, err)) == CHANNEL_IDLE &&
	       poll(&(struct pollfd){ channel->fd, POLLIN, 0 }, 1, timeout_ms) != 0)
		continue;
	return state;
}

void frame_close(struct frame *frame)
{
	while (frame->fd_count)
		close_fd(&frame->fds[--frame->fd_count]);
}

void channel_close(struct channel *channel)
{
	while (channel->fd_count)
		close_fd(&channel->fds[--channel->fd_count]);
	drop_all_waiting(channel);
	close_fd(&channel->fd);
	buf_free(&channel->arrived);
	channel->consumed = 0;
}
