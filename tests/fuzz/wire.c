/* The channel's frames, and the notes and spawn requests in them. */
#include <sys/socket.h>

#include "targets.h"
#include "wire/message.h"

enum {
	LIMIT = 1024,
	HEADER_LEN = 16,
	LONGEST_STREAM = 32 << 10 /* fits into a socket's buffer */
};

static void check_note(struct slice payload)
{
	auto_buf struct buf again = { 0 };
	struct message message;
	if (!message_decode(payload, &message))
		return;
	message_encode(message, &again);
	require(same_bytes(slice_of(&again), payload));
}

static void check_spawn(struct slice payload)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf again = { 0 };
	struct spawn spawn;
	if (!spawn_decode(&arena, payload, &spawn))
		return;
	require(spawn.argv.len && !spawn.argv.at[spawn.argv.len]);
	spawn_encode(&spawn, &again);
	require(same_bytes(slice_of(&again), payload));
}

/* What the next receive must give, once these bytes have arrived. */
static enum channel_state expect(struct slice *in, struct frame *frame)
{
	struct slice rest = *in;
	uint32_t fd_count, len;
	if (!slice_take_u32(&rest, &frame->type) || !slice_take_u32(&rest, &frame->stream) ||
	    !slice_take_u32(&rest, &fd_count) || !slice_take_u32(&rest, &len))
		return CHANNEL_IDLE;
	if (fd_count || len > LIMIT)
		return CHANNEL_BROKEN;
	if (!slice_take(&rest, len, &frame->payload))
		return CHANNEL_IDLE;
	*in = rest;
	return CHANNEL_FRAME;
}

static enum channel_state receive_all(struct channel *channel, struct slice *arrived)
{
	for (;;) {
		struct frame frame, expected = { 0 };
		struct error err;
		enum channel_state state = channel_receive(channel, &frame, &err);
		require(state == expect(arrived, &expected));
		if (state != CHANNEL_FRAME)
			return state;
		require(frame.type == expected.type && frame.stream == expected.stream);
		require(!frame.fd_count && same_bytes(frame.payload, expected.payload));
		check_note(expected.payload);
		check_spawn(expected.payload);
	}
}

static void check_channel(struct slice input)
{
	int ends[2];
	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
	struct channel channel = { .fd = ends[0], .limit = LIMIT };
	struct slice arrived = { input.ptr, 0 }, piece;
	enum channel_state state = CHANNEL_IDLE;
	input.len = input.len < LONGEST_STREAM ? input.len : LONGEST_STREAM;
	for (struct cutter cutter = cutter_of(input);
	     state == CHANNEL_IDLE && cutter_next(&cutter, &piece);) {
		require(write(ends[1], piece.ptr, piece.len) == (ssize_t)piece.len);
		arrived.len += piece.len;
		state = receive_all(&channel, &arrived);
		require(state != CHANNEL_IDLE || channel.arrived.len < HEADER_LEN + LIMIT);
	}
	close(ends[1]);
	struct frame frame;
	struct error err;
	require(channel_receive(&channel, &frame, &err) ==
		(state == CHANNEL_IDLE ? CHANNEL_CLOSED : CHANNEL_BROKEN));
	channel_close(&channel);
}

#define ZEROS "\0\0\0\0\0\0\0\0\0\0\0\0"
#define NOTE_FRAME \
	"\0\0\0\x69\0\0\0\1\0\0\0\0\0\0\0\x2a\0\0\0\0\0\0\1\xbb" ZEROS ZEROS "a.example\0"
/* The terminal's size and its modes, which take 60 bytes on most machines, then the strings. */
#define SPAWN ZEROS ZEROS ZEROS ZEROS ZEROS ZEROS "/\0\0\0\0\2sh\0-c\0\0\0\0\1A=b\0"

const struct target channel_target = {
	"channel",
	check_channel,
	{ BYTES(NOTE_FRAME NOTE_FRAME), BYTES(ZEROS "\0\0\0\0" NOTE_FRAME),
	  BYTES(ZEROS "\0\0\0\x5c" SPAWN) },
};

const struct target spawn_target = { "spawn", check_spawn, { BYTES(SPAWN) } };
