#include "wire/reader.h"

enum {
	FRAMES_AT_ONCE = 128
};

bool reader_serve(struct reader *reader)
{
	struct channel *channel = reader->channel;
	enum channel_state state =
		channel->fd < 0 || reader->has_ended ? CHANNEL_IDLE : CHANNEL_FRAME;
	struct error err;
	for (int count = 0; state == CHANNEL_FRAME && count < FRAMES_AT_ONCE; count++) {
		struct frame frame;
		if ((state = channel_receive(channel, &frame, &err)) != CHANNEL_FRAME)
			break;
		if (reader->handle(reader->user, &frame, &err) < 0)
			state = CHANNEL_BROKEN;
		frame_close(&frame);
		if (channel->fd < 0)
			state = CHANNEL_IDLE;
	}
	reader->has_more = state == CHANNEL_FRAME;
	if (state <= CHANNEL_CLOSED) {
		reader->has_ended = true;
		reader->end(reader->user, state == CHANNEL_BROKEN ? &err : NULL);
	} else if (channel->fd >= 0) {
		channel_flush(channel, &err); /* a failure shows when it is next read */
	}
	return reader->has_more;
}

static void serve(void *reader, short events)
{
	reader_serve(reader);
}

void reader_watch(struct reader *reader, struct loop *loop, bool may_read)
{
	struct channel *channel = reader->channel;
	struct error err;
	if (channel->fd < 0 || reader->has_ended)
		return;
	size_t queued = channel->waiting_bytes;
	/* Once the other end has gone, only reading shows why. */
	may_read |= channel_flush(channel, &err) < 0;
	if (may_read)
		loop_watch(loop, (struct watcher){ channel->fd, channel_events(channel), serve,
						   reader, .is_ready = reader->has_more });
	else if (channel->waiting_bytes < queued)
		loop_wake_in(loop, 0); /* may_read was decided on a longer queue */
	else if (channel->first)
		loop_watch(loop, (struct watcher){ channel->fd, POLLOUT });
}
