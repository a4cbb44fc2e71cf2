#include "unit.h"

#include <sys/socket.h>

#include "wire/message.h"
#include "wire/reader.h"

static void connect_pair(struct channel *near, struct channel *far)
{
	int ends[2];
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	*near = (struct channel){ .fd = ends[0], .limit = 1000 };
	*far = (struct channel){ .fd = ends[1], .limit = 1000 };
}

static void a_command_arrives_with_its_descriptors(void **state)
{
	AUTO(channel_close) struct channel near = NO_CHANNEL;
	AUTO(channel_close) struct channel far = NO_CHANNEL;
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf payload = { 0 };
	struct spawn sent = { .cwd = "/work", .rows = 24 }, received;
	struct error err;
	connect_pair(&near, &far);
	vec_push(&arena, &sent.argv, "echo");
	vec_push(&arena, &sent.argv, "");
	spawn_encode(&sent, &payload);
	struct frame frame = {
		MESSAGE_SPAWN, 7, slice_of(&payload), { dup(near.fd), dup(near.fd) }, 2
	};
	channel_post(&near, &frame);
	assert_int_equal(channel_flush(&near, &err), 0);

	assert_int_equal(channel_receive(&far, &frame, &err), CHANNEL_FRAME);
	assert_int_equal(frame.stream, 7);
	assert_int_equal(frame.fd_count, 2);
	frame_close(&frame);
	assert_true(spawn_decode(&arena, frame.payload, &received));
	assert_string_equal(received.cwd, "/work");
	assert_int_equal(received.argv.len, 2);
	for (size_t len = 0; len < payload.len; len++)
		assert_false(
			spawn_decode(&arena, (struct slice){ frame.payload.ptr, len }, &received));
	assert_int_equal(channel_receive(&far, &frame, &err), CHANNEL_IDLE);
}

static enum channel_state receive_header(uint32_t fd_count, uint32_t len)
{
	AUTO(channel_close) struct channel near = NO_CHANNEL;
	AUTO(channel_close) struct channel far = NO_CHANNEL;
	auto_buf struct buf header = { 0 };
	const uint32_t words[] = { 1, 1, fd_count, len };
	struct frame frame;
	struct error err;
	connect_pair(&near, &far);
	array_each(word, words)
		buf_add_u32(&header, *word);
	for (size_t at = 0; at < header.len; at++) {
		assert_int_equal(channel_receive(&far, &frame, &err), CHANNEL_IDLE);
		assert_int_equal(write(near.fd, header.data + at, 1), 1);
	}
	return channel_receive(&far, &frame, &err);
}

static void a_lying_header_breaks_the_channel(void **state)
{
	assert_int_equal(receive_header(0, 0), CHANNEL_FRAME);
	assert_int_equal(receive_header(0, 1000), CHANNEL_IDLE);
	assert_int_equal(receive_header(0, 1001), CHANNEL_BROKEN);
	assert_int_equal(receive_header(1, 0), CHANNEL_BROKEN);
	assert_int_equal(receive_header(UINT32_MAX, 0), CHANNEL_BROKEN);
}

static void a_reader_that_waited_for_its_queue_wakes_once_that_is_sent(void **state)
{
	AUTO(channel_close) struct channel near = NO_CHANNEL;
	AUTO(channel_close) struct channel far = NO_CHANNEL;
	auto_arena struct arena arena = { 0 };
	struct reader reader = { .channel = &near };
	struct loop loop = { .arena = &arena, .now = 1, .wake_at = INT64_MAX };
	connect_pair(&near, &far);
	reader_watch(&reader, &loop, false);
	assert_true(loop.wake_at == INT64_MAX);
	channel_post(&near, &(struct frame){ .type = 1 });
	reader_watch(&reader, &loop, false);
	assert_true(loop.wake_at == loop.now);
}

UNIT_GROUP(wire)
{
	const struct CMUnitTest wire[] = {
		cmocka_unit_test(a_command_arrives_with_its_descriptors),
		cmocka_unit_test(a_lying_header_breaks_the_channel),
		cmocka_unit_test(a_reader_that_waited_for_its_queue_wakes_once_that_is_sent),
	};
	return cmocka_run_group_tests(wire, NULL, NULL);
}
