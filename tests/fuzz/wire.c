/* The channel's frames, and the notes, spawn requests and jail's contents in them. */
#include <sys/socket.h>

#include "base/text.h"
#include "confine/contents.h"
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

/* Each line is a guard's path, and its length gives the guard's other fields. */
static struct contents contents_of(struct arena *arena, struct slice input)
{
	struct contents contents = { .process_rlimit = input.len };
	for (struct slice line; slice_take_until(&input, '\n', &line);) {
		const char *text = arena_strndup(arena, (const char *)line.ptr, line.len);
		if (!contents.shares.len || *text == '/')
			vec_push(arena, &contents.shares,
				 (struct share){ *text ? text : NULL, text, .tree = -1 });
		vec_push(arena, &contents.shares.at[contents.shares.len - 1].guards,
			 (struct guard){ text, line.len % 4, .size = (uint32_t)line.len });
		vec_push(arena, &contents.files, (struct generated){ text, text, line.len % 2 });
		vec_push(arena, &contents.arguments, text);
	}
	return contents;
}

static struct slice sent_form(struct arena *arena, const struct contents *contents)
{
	auto_buf struct buf bytes = { 0 };
	struct error err;
	int ends[2];
	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
	require(contents_send(ends[0], contents, &err) == 0);
	close(ends[0]);
	require(read_all(ends[1], SIZE_MAX, &bytes) == 0);
	close(ends[1]);
	return (struct slice){ (const uint8_t *)arena_strndup(arena, bytes.data, bytes.len),
			       bytes.len };
}

static bool is_received(struct arena *arena, struct slice stream, struct contents *contents)
{
	struct error err;
	int ends[2];
	*contents = (struct contents){ 0 };
	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
	require(write_all(ends[0], stream.ptr, stream.len) == 0);
	close(ends[0]);
	int status = contents_receive(arena, ends[1], contents, &err);
	close(ends[1]);
	return status == 0;
}

/* Every guard arrives, and a stream that is cut short starts no jail. */
static void check_contents(struct slice input)
{
	auto_arena struct arena arena = { 0 };
	struct contents got;
	input.len = MIN(input.len, 256); /* so that what is sent fits into a socket's buffer */
	is_received(&arena, input, &got);
	struct contents sent = contents_of(&arena, input);
	struct slice stream = sent_form(&arena, &sent);
	require(is_received(&arena, stream, &got) && got.shares.len == sent.shares.len);
	require(got.files.len == sent.files.len && got.arguments.len == sent.arguments.len &&
		got.process_rlimit == sent.process_rlimit);
	vec_each(share, &sent.shares) {
		const struct share *twin = &got.shares.at[share - sent.shares.at];
		require(text_equal(twin->at, share->at) && !twin->source == !share->source &&
			twin->guards.len == share->guards.len);
		vec_each(guard, &share->guards) {
			const struct guard *other = &twin->guards.at[guard - share->guards.at];
			require(text_equal(other->path, guard->path) &&
				other->kind == guard->kind && other->size == guard->size);
		}
	}
	stream.len = stream.len * (input.len ? input.ptr[0] : 0) / 256;
	require(!is_received(&arena, stream, &got));
}

const struct target contents_target = {
	"contents",
	check_contents,
	{ BYTES("/work\n.env\n.git/hooks\n/data\nkey\n"),
	  BYTES("\0\0\0\2\0\0\0\0\0\0\0\0\0\0\0\x14" ZEROS ZEROS) },
};
