/*
 * A framed byte stream, such as the one between the supervisor and cordon-init. A frame is four
 * big-endian 32-bit words (type, stream, descriptors, length) and then the payload. A stream
 * numbers the command or connection that the frame is about. Descriptors travel only where the
 * kernel is shared.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum {
	WIRE_VERSION = 3,
	CHANNEL_FD = 3, /* in cordon's other programs */
	FRAME_MAX_FDS = 4,
	FRAME_LIMIT_INWARD = 8 << 20,
	FRAME_LIMIT_OUTWARD = 64 << 10,
};

struct frame {
	uint32_t type, stream;
	struct slice payload;
	int fds[FRAME_MAX_FDS];
	size_t fd_count;
};

struct channel {
	int fd;
	size_t limit; /* on a payload that arrives */
	struct buf arrived;
	size_t consumed;
	int fds[2 * FRAME_MAX_FDS];
	size_t fd_count;
	struct payload *first, *last; /* waiting to be sent */
	size_t waiting_bytes, waiting_fds;
	/* It is no socket, but non-blocking pipes or a device, and is written through output. */
	bool is_plain;
	int output;
};
#define NO_CHANNEL ((struct channel){ .fd = -1 })

/* Queues a frame, and takes over its descriptors. */
void channel_post(struct channel *channel, struct frame *frame);
/* Sends what can be sent without waiting. */
int channel_flush(struct channel *channel, struct error *err);
/* Sends everything, however long that takes. */
int channel_flush_fully(struct channel *channel, struct error *err);
/* What to poll for. */
short channel_events(const struct channel *channel);
/* While this holds, read nothing that would add to the queue. */
bool channel_is_congested(const struct channel *channel);

enum channel_state {
	CHANNEL_BROKEN = -1,
	CHANNEL_CLOSED,
	CHANNEL_IDLE,
	CHANNEL_FRAME
};
/* Never blocks. The payload lasts until the next call; the caller owns the descriptors. */
enum channel_state channel_receive(struct channel *channel, struct frame *frame, struct error *err);
/* The same, but it is idle only after that long a silence. -1 waits for good. */
enum channel_state channel_await(struct channel *channel, struct frame *frame, int timeout_ms,
				 struct error *err);
void frame_close(struct frame *frame);
void channel_close(struct channel *channel);

/* The payload of nearly every frame: four numbers and a text. */
struct message {
	uint64_t number[4];
	const char *text;
};
/* fd is -1, or a descriptor that is taken over. */
void channel_post_message(struct channel *channel, uint32_t type, uint32_t stream,
			  struct message message, int fd);
void message_encode(struct message message, struct buf *out);
bool message_decode(struct slice payload, struct message *message);
