/* The bytes of one pipe or connection, on their way through a tunnel. */
#include <sys/socket.h>

#include "base/file.h"
#include "base/units.h"
#include "wire/tunnel.h"

struct lane *lane_find(const struct tunnel *tunnel, uint32_t id)
{
	for (size_t i = tunnel->lane_count; i-- > 0;)
		if (tunnel->lanes[i]->id == id)
			return tunnel->lanes[i];
	return NULL;
}

struct lane *lane_add(struct tunnel *tunnel, struct lane lane)
{
	if (tunnel->lane_count == MOST_LANES || set_nonblocking(lane.fd) < 0) {
		close_fd(&lane.fd);
		return NULL;
	}
	struct lane *added = tunnel->lanes[tunnel->lane_count++] = must_have(malloc(sizeof lane));
	*added = lane;
	return added;
}

static void tell(struct tunnel *tunnel, const struct lane *lane, enum tunnel_message type)
{
	channel_post(&tunnel->far, &(struct frame){ type, lane->id });
}

static void cut(struct lane *lane)
{
	if (lane->is_socket)
		setsockopt(lane->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
			   sizeof(struct linger));
	lane->reads = lane->writes = false;
	lane->delivered = lane->sent;
}

void lane_reset(struct tunnel *tunnel, struct lane *lane)
{
	cut(lane);
	tell(tunnel, lane, TUNNEL_RESET);
}

static bool may_read(const struct tunnel *tunnel, const struct lane *lane)
{
	return lane->reads && lane->sent - lane->delivered < LANE_WINDOW &&
	       !channel_is_congested(&tunnel->far);
}

short lane_interest(const struct tunnel *tunnel, const struct lane *lane)
{
	/* A pipe with nothing to write is still watched, since its reader may go. */
	return (short)((may_read(tunnel, lane) ? POLLIN : 0) |
		       (lane->writes && lane->out.len ? POLLOUT : 0) |
		       (lane->writes && !lane->is_socket ? POLLERR : 0));
}

static void stop_writing(struct tunnel *tunnel, struct lane *lane)
{
	lane->writes = false;
	buf_free(&lane->out);
	tell(tunnel, lane, TUNNEL_STOP);
}

static void write_out(struct tunnel *tunnel, struct lane *lane)
{
	auto_buf struct buf count = { 0 };
	ssize_t sent = lane->out.len ? write(lane->fd, lane->out.data, lane->out.len) : 0;
	if (sent < 0 && errno != EAGAIN) {
		stop_writing(tunnel, lane);
		return;
	}
	if (sent > 0) {
		buf_drop_front(&lane->out, (size_t)sent);
		lane->input.written += (uint64_t)sent;
		buf_add_u32(&count, (uint32_t)sent);
		channel_post(&tunnel->far,
			     &(struct frame){ TUNNEL_DELIVERED, lane->id, slice_of(&count) });
	}
	if (lane->out.len)
		return;
	buf_free(&lane->out);
	lane->writes = !lane->has_end;
	if (lane->has_end && lane->is_socket)
		shutdown(lane->fd, SHUT_WR);
}

static void read_in(struct tunnel *tunnel, struct lane *lane)
{
	static uint8_t chunk[LANE_CHUNK];
	uint64_t room = LANE_WINDOW - (lane->sent - lane->delivered);
	ssize_t got = read(lane->fd, chunk, room < sizeof chunk ? (size_t)room : sizeof chunk);
	if (got > 0) {
		lane->sent += (uint64_t)got;
		channel_post(&tunnel->far,
			     &(struct frame){ TUNNEL_DATA, lane->id, { chunk, (size_t)got } });
	} else if (got == 0) {
		lane->reads = false;
		tell(tunnel, lane, TUNNEL_END);
	} else if (errno != EAGAIN) {
		lane_reset(tunnel, lane);
	}
}

void lane_serve(struct tunnel *tunnel, struct lane *lane, short events)
{
	if (events & ~POLLOUT && may_read(tunnel, lane))
		read_in(tunnel, lane);
	if (lane->writes && !lane->is_socket && events & (POLLERR | POLLHUP))
		stop_writing(tunnel, lane);
	else if (lane->writes && lane->out.len)
		write_out(tunnel, lane);
}

int lane_hear(struct tunnel *tunnel, const struct frame *frame, struct error *err)
{
	struct lane *lane = lane_find(tunnel, frame->stream);
	struct slice payload = frame->payload;
	uint32_t count;
	if (frame->type < TUNNEL_DATA || frame->type > TUNNEL_RESET)
		return fail(err, "there is no frame of type %u", frame->type);
	/* The other end may not have heard yet that it is closed. */
	if (!lane)
		return 0;
	if (frame->type == TUNNEL_DATA && lane->writes) {
		if (lane->has_end || lane->out.len + payload.len > LANE_WINDOW)
			return fail(err, "more data came than a lane allows");
		buf_add(&lane->out, payload.ptr, payload.len);
		write_out(tunnel, lane);
	} else if (frame->type == TUNNEL_END && lane->writes) {
		lane->has_end = true;
		write_out(tunnel, lane);
	} else if (frame->type == TUNNEL_DELIVERED) {
		if (!slice_take_u32(&payload, &count))
			return fail(err, "a receipt is malformed");
		lane->delivered +=
			count < lane->sent - lane->delivered ? count : lane->sent - lane->delivered;
		if (tunnel->held && lane->is_socket)
			tunnel->last_receipt = steady_clock_ms();
	} else if (frame->type == TUNNEL_STOP) {
		lane->reads = false;
		lane->delivered = lane->sent;
	} else if (frame->type == TUNNEL_RESET) {
		cut(lane);
	}
	return 0;
}

void lanes_prune(struct tunnel *tunnel)
{
	size_t kept = 0;
	for (size_t i = 0; i < tunnel->lane_count; i++) {
		struct lane *lane = tunnel->lanes[i];
		if (!lane->reads && !lane->writes)
			close_fd(&lane->fd);
		if (lane->fd >= 0 || lane->delivered < lane->sent || lane->input.is_kept) {
			tunnel->lanes[kept++] = lane;
			continue;
		}
		buf_free(&lane->out);
		free(lane);
	}
	tunnel->lane_count = kept;
}
