/* The bytes of one pipe or connection, on their way through a tunnel. */
#include <sys/socket.h>

#include "base/file.h"
#include "base/units.h"
#include "wire/tunnel.h"

struct tunnel_stream *stream_find(const struct tunnel *tunnel, uint32_t id)
{
	for (size_t i = tunnel->stream_count; i-- > 0;)
		if (tunnel->streams[i]->id == id)
			return tunnel->streams[i];
	return NULL;
}

struct tunnel_stream *stream_add(struct tunnel *tunnel, struct tunnel_stream stream)
{
	if (tunnel->stream_count == MOST_STREAMS || set_nonblocking(stream.fd) < 0) {
		close_fd(&stream.fd);
		return NULL;
	}
	struct tunnel_stream *added = tunnel->streams[tunnel->stream_count++] =
		must_have(malloc(sizeof stream));
	*added = stream;
	return added;
}

static void send_message(struct tunnel *tunnel, const struct tunnel_stream *stream,
			 enum tunnel_message type)
{
	channel_post(&tunnel->far, &(struct frame){ type, stream->id });
}

static void cut(struct tunnel_stream *stream)
{
	if (stream->is_socket)
		setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
			   sizeof(struct linger));
	stream->reads = stream->writes = false;
	stream->delivered = stream->sent;
}

void stream_reset(struct tunnel *tunnel, struct tunnel_stream *stream)
{
	cut(stream);
	send_message(tunnel, stream, TUNNEL_RESET);
}

static bool may_read(const struct tunnel *tunnel, const struct tunnel_stream *stream)
{
	return stream->reads && stream->sent - stream->delivered < STREAM_WINDOW &&
	       !channel_is_congested(&tunnel->far);
}

short stream_interest(const struct tunnel *tunnel, const struct tunnel_stream *stream)
{
	/* A pipe with nothing to write is still watched, since its reader may go. */
	return (short)((may_read(tunnel, stream) ? POLLIN : 0) |
		       (stream->writes && stream->out.len ? POLLOUT : 0) |
		       (stream->writes && !stream->is_socket ? POLLERR : 0));
}

static void stop_writing(struct tunnel *tunnel, struct tunnel_stream *stream)
{
	stream->writes = false;
	buf_free(&stream->out);
	send_message(tunnel, stream, TUNNEL_STOP);
}

static void write_out(struct tunnel *tunnel, struct tunnel_stream *stream)
{
	auto_buf struct buf count = { 0 };
	ssize_t sent = stream->out.len ? write(stream->fd, stream->out.data, stream->out.len) : 0;
	if (sent < 0 && errno != EAGAIN) {
		stop_writing(tunnel, stream);
		return;
	}
	if (sent > 0) {
		buf_drop_front(&stream->out, (size_t)sent);
		stream->input.written += (uint64_t)sent;
		buf_add_u32(&count, (uint32_t)sent);
		channel_post(&tunnel->far,
			     &(struct frame){ TUNNEL_DELIVERED, stream->id, slice_of(&count) });
	}
	if (stream->out.len)
		return;
	buf_free(&stream->out);
	stream->writes = !stream->has_end;
	if (stream->has_end && stream->is_socket)
		shutdown(stream->fd, SHUT_WR);
}

static void read_in(struct tunnel *tunnel, struct tunnel_stream *stream)
{
	static uint8_t chunk[STREAM_CHUNK];
	uint64_t room = STREAM_WINDOW - (stream->sent - stream->delivered);
	ssize_t got = read(stream->fd, chunk, room < sizeof chunk ? (size_t)room : sizeof chunk);
	if (got > 0) {
		stream->sent += (uint64_t)got;
		channel_post(&tunnel->far,
			     &(struct frame){ TUNNEL_DATA, stream->id, { chunk, (size_t)got } });
	} else if (got == 0) {
		stream->reads = false;
		send_message(tunnel, stream, TUNNEL_END);
	} else if (errno != EAGAIN) {
		stream_reset(tunnel, stream);
	}
}

void stream_serve(struct tunnel *tunnel, struct tunnel_stream *stream, short events)
{
	if (events & ~POLLOUT && may_read(tunnel, stream))
		read_in(tunnel, stream);
	if (stream->writes && !stream->is_socket && events & (POLLERR | POLLHUP))
		stop_writing(tunnel, stream);
	else if (stream->writes && stream->out.len)
		write_out(tunnel, stream);
}

int stream_handle(struct tunnel *tunnel, const struct frame *frame, struct error *err)
{
	struct tunnel_stream *stream = stream_find(tunnel, frame->stream);
	struct slice payload = frame->payload;
	uint32_t count;
	if (frame->type < TUNNEL_DATA || frame->type > TUNNEL_RESET)
		return fail(err, "there is no frame of type %u", frame->type);
	/* The other end may not know yet that it is closed. */
	if (!stream)
		return 0;
	if (frame->type == TUNNEL_DATA && stream->writes) {
		if (stream->has_end || stream->out.len + payload.len > STREAM_WINDOW)
			return fail(err, "more data came than a stream's window allows");
		buf_add(&stream->out, payload.ptr, payload.len);
		write_out(tunnel, stream);
	} else if (frame->type == TUNNEL_END && stream->writes) {
		stream->has_end = true;
		write_out(tunnel, stream);
	} else if (frame->type == TUNNEL_DELIVERED) {
		if (!slice_take_u32(&payload, &count))
			return fail(err, "a receipt is malformed");
		stream->delivered += MIN(count, stream->sent - stream->delivered);
		if (tunnel->held && stream->is_socket)
			tunnel->last_receipt = steady_clock_ms();
	} else if (frame->type == TUNNEL_STOP) {
		stream->reads = false;
		stream->delivered = stream->sent;
	} else if (frame->type == TUNNEL_RESET) {
		cut(stream);
	}
	return 0;
}

void streams_prune(struct tunnel *tunnel)
{
	size_t kept = 0;
	for (size_t i = 0; i < tunnel->stream_count; i++) {
		struct tunnel_stream *stream = tunnel->streams[i];
		if (!stream->reads && !stream->writes)
			close_fd(&stream->fd);
		if (stream->fd >= 0 || stream->delivered < stream->sent || stream->input.is_kept) {
			tunnel->streams[kept++] = stream;
			continue;
		}
		buf_free(&stream->out);
		free(stream);
	}
	tunnel->stream_count = kept;
}
