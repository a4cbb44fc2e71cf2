#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#include "unit.h"
#include "wire/tunnel.h"

/* Both ends of a tunnel, and the channels of the supervisor and of cordon-init. */
static struct tunnel outer, inner;
static struct channel supervisor, init;
static int always_ready;

static void turn_both(void)
{
	struct error err;
	bool ignored;
	channel_flush(&supervisor, &err);
	channel_flush(&init, &err);
	assert_true(tunnel_turn(&outer, always_ready, &ignored, &err) > CHANNEL_CLOSED);
	assert_true(tunnel_turn(&inner, always_ready, &ignored, &err) > CHANNEL_CLOSED);
}

static struct frame next_frame(struct channel *channel)
{
	struct frame frame;
	struct error err;
	while (channel_receive(channel, &frame, &err) != CHANNEL_FRAME)
		turn_both();
	return frame;
}

/* Returns the count that came last before the command's exit. */
static uint64_t run_step(uint32_t stream, int input, struct slice expected)
{
	struct frame spawn = { MESSAGE_SPAWN, stream, .fd_count = 3 };
	struct message message = { 0 };
	int output[2];
	char byte;
	assert_int_equal(pipe(output), 0);
	memcpy(spawn.fds, (int[]){ dup(input), output[1], dup(output[1]) }, 3 * sizeof(int));
	channel_post(&supervisor, &spawn);
	spawn = next_frame(&init);
	for (size_t i = 0; i < expected.len; i++) {
		while (poll(&(struct pollfd){ spawn.fds[0], POLLIN }, 1, 0) == 0)
			turn_both();
		assert_int_equal(read(spawn.fds[0], &byte, 1), 1);
		assert_int_equal(byte, expected.ptr[i]);
	}
	frame_close(&spawn);
	channel_post_message(&init, MESSAGE_EXITED, stream, (struct message){ 0 }, -1);
	for (struct frame frame; (frame = next_frame(&supervisor)).type != MESSAGE_EXITED;)
		assert_true(frame.type == MESSAGE_INPUT_READ &&
			    message_decode(frame.payload, &message));
	close(output[0]);
	return message.number[0];
}

static void run_spec(uint64_t *seed, uint32_t *stream)
{
	uint8_t text[200];
	int input[2];
	struct slice rest = { text, sizeof text }, part;
	array_each(byte, text)
		*byte = (uint8_t)(seeded_random(seed) % 128);
	assert_int_equal(pipe(input), 0);
	assert_int_equal(write_all(input[1], text, sizeof text), 0);
	close(input[1]);
	for (uint32_t steps = 1 + seeded_random(seed) % 4; steps > 0; steps--) {
		slice_take(&rest, seeded_random(seed) % 3 * 25UL, &part);
		assert_int_equal(run_step(++*stream, input[0], part), sizeof text - rest.len);
	}
	channel_post_message(&supervisor, MESSAGE_INPUT_DONE, *stream, (struct message){ 0 }, -1);
	close(input[0]);
}

static void steps_share_their_input_through_a_tunnel_and_leave_no_stream(void **state)
{
	int near[2], far[2], within[2], ready[2];
	uint64_t seed = 1;
	uint32_t stream = MAIN_COMMAND;
	int type = SOCK_STREAM | SOCK_NONBLOCK;
	(void)signal(SIGPIPE, SIG_IGN);
	assert_return_code(socketpair(AF_UNIX, type, 0, near), errno);
	assert_return_code(socketpair(AF_UNIX, type, 0, far), errno);
	assert_return_code(socketpair(AF_UNIX, type, 0, within), errno);
	assert_return_code(pipe(ready), errno);
	close(ready[1]);
	always_ready = ready[0];
	tunnel_init(&outer, near[0], far[0], false);
	tunnel_init(&inner, within[0], far[1], true);
	supervisor = (struct channel){ .fd = near[1], .limit = FRAME_LIMIT_OUTWARD };
	init = (struct channel){ .fd = within[1], .limit = FRAME_LIMIT_INWARD };
	for (int round = 0; round < 50; round++)
		run_spec(&seed, &stream);
	for (int turn = 0; turn < 10; turn++)
		turn_both();
	assert_int_equal(outer.stream_count + inner.stream_count, 0);
	struct channel *channels[] = { &outer.near, &outer.far,  &inner.near,
				       &inner.far,  &supervisor, &init };
	array_each(channel, channels)
		channel_close(*channel);
	close(always_ready);
}

UNIT_GROUP(runtimes)
{
	const struct CMUnitTest runtimes[] = {
		cmocka_unit_test(steps_share_their_input_through_a_tunnel_and_leave_no_stream),
	};
	return cmocka_run_group_tests(runtimes, NULL, NULL);
}
