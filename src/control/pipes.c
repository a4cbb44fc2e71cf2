#include "control/pipes.h"

#include "base/read_ahead.h"
#include "stdio/pipe.h"

static void ask_for_input(struct pipes *pipes)
{
	pipes->awaits_input = true;
	channel_post(pipes->caller, &(struct frame){ CONTROL_WANT_INPUT });
}

int pipes_open(struct pipes *pipes, const struct identity *owner, struct error *err)
{
	for (int fd = 0; fd < 3; fd++) {
		bool is_joined = fd == STDERR_FILENO && pipes->order->joins_output;
		pipes->captures[fd].limit = pipes->order->capture_size;
		if (is_joined ? (pipes->inner[fd] =
					 fcntl(pipes->inner[STDOUT_FILENO], F_DUPFD_CLOEXEC, 0)) < 0
			      : open_workload_pipe(owner, fd, &pipes->inner[fd],
						   &pipes->outer[fd]) < 0 ||
					set_nonblocking(pipes->outer[fd]) < 0)
			return fail_errno(err, "cannot make the pipes for the command");
	}
	if (pipes->order->has_input)
		ask_for_input(pipes);
	return 0;
}

static void feed(void *user, short events)
{
	struct pipes *pipes = user;
	if (!pipes->input.len)
		return;
	ssize_t sent = write(pipes->outer[STDIN_FILENO], pipes->input.data, pipes->input.len);
	if (sent > 0)
		buf_drop_front(&pipes->input, (size_t)sent);
	if (!pipes->input.len && !pipes->input_dropped)
		ask_for_input(pipes);
}

void pipes_end_input(struct pipes *pipes)
{
	close_fd(&pipes->outer[STDIN_FILENO]);
	/* A write waits for this, lest it take the supervisor's death for the end of the file. */
	if (pipes->order->kind == OPERATION_WRITE)
		channel_post_message(&pipes->boundary->channel, MESSAGE_SIGNAL, pipes->stream,
				     (struct message){ 0 }, -1);
}

/* Input over the limit gets no end, so that the command cannot take a part for the whole. */
bool pipes_take_input(struct pipes *pipes, struct slice bytes)
{
	uint64_t room = pipes->limits->input.value - pipes->input_taken;
	size_t part = bytes.len < room ? bytes.len : (size_t)room;
	if (pipes->is_released)
		return true;
	if (!pipes->awaits_input || bytes.len > CONTROL_CHUNK)
		return false;
	pipes->awaits_input = false;
	if (!pipes->input_taken && pipes->order->kind == OPERATION_COMMAND)
		pipes->first_chunk = part;
	pipes->input_taken += part;
	pipes->input_dropped = (uint32_t)(bytes.len - part);
	buf_add(&pipes->input, bytes.ptr, part);
	if (bytes.len == 0)
		pipes_end_input(pipes);
	feed(pipes, POLLOUT);
	return true;
}

/* The workload can falsify either figure, but only within what it was given. */
static uint64_t count_read(const struct pipes *pipes)
{
	uint64_t fed = pipes->input_taken - pipes->input.len;
	if (pipes->boundary->is_bridged)
		return MIN(pipes->input_read, fed);
	uint64_t waiting = fed ? bytes_waiting(pipes->inner[STDIN_FILENO]) : 0;
	return waiting < fed ? fed - waiting : 0;
}

static void send_count_read(struct pipes *pipes)
{
	channel_post_message(pipes->caller, CONTROL_INPUT_READ, 0,
			     (struct message){ { count_read(pipes) } }, -1);
}

void pipes_tick(struct pipes *pipes, struct loop *loop)
{
	if (pipes->first_chunk && count_read(pipes) >= pipes->first_chunk) {
		send_count_read(pipes);
		pipes->first_chunk = 0;
	}
	bool has_more = pipes->first_chunk && pipes->outer[STDIN_FILENO] >= 0;
	pipes->look_ms = has_more || pipes->input_dropped ? next_look_ms(pipes->look_ms) : 0;
	if (pipes->look_ms)
		loop_wake_in(loop, pipes->look_ms);
}

bool pipes_are_starved(const struct pipes *pipes)
{
	return pipes->input_dropped && count_read(pipes) == pipes->input_taken;
}

/* Returns how many bytes it read. */
static size_t pass_output(struct pipes *pipes, int fd, size_t most)
{
	static char chunk[CONTROL_CHUNK];
	/* A layer has headers and padding, and stores holes in full. */
	uint64_t room =
		(pipes->order->kind == OPERATION_COMMIT ? pipes->limits->disk.value / 4 * 5 + MIB
							: pipes->limits->output.value) -
		pipes->output_given;
	ssize_t got = read(pipes->outer[fd], chunk, MIN(most, sizeof chunk));
	if (got == 0)
		close_fd(&pipes->outer[fd]);
	if (got <= 0)
		return 0;
	size_t part = (uint64_t)got < room ? (size_t)got : (size_t)room;
	pipes->output_given += part;
	tail_add(&pipes->tail, chunk, part);
	pipes->is_over_output |= part < (size_t)got;
	if (pipes->is_released && part < (size_t)got)
		close_fd(&pipes->outer[fd]);
	else if (!pipes->is_released && pipes->order->capture_size)
		capture_add(&pipes->captures[fd], chunk, part);
	else if (!pipes->is_released && part && pipes->caller->fd >= 0)
		channel_post(pipes->caller,
			     &(struct frame){ fd == STDOUT_FILENO ? CONTROL_STDOUT : CONTROL_STDERR,
					      .payload = { (const uint8_t *)chunk, part } });
	return (size_t)got;
}

static void pass_stdout(void *pipes, short events)
{
	pass_output(pipes, STDOUT_FILENO, SIZE_MAX);
}

static void pass_stderr(void *pipes, short events)
{
	pass_output(pipes, STDERR_FILENO, SIZE_MAX);
}

void pipes_watch(struct pipes *pipes, struct loop *loop, bool is_step_running)
{
	if (pipes->input.len)
		loop_watch(loop,
			   (struct watcher){ pipes->outer[STDIN_FILENO], POLLOUT, feed, pipes });
	if (!pipes->is_released && (!is_step_running || channel_is_congested(pipes->caller)))
		return;
	loop_watch(loop,
		   (struct watcher){ pipes->outer[STDOUT_FILENO], POLLIN, pass_stdout, pipes });
	loop_watch(loop,
		   (struct watcher){ pipes->outer[STDERR_FILENO], POLLIN, pass_stderr, pipes });
}

/* No more than is there now, since a background process could write for ever. */
void pipes_collect(struct pipes *pipes)
{
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
		size_t left = bytes_waiting(pipes->outer[fd]);
		for (size_t got = 1; left && got; left -= got)
			got = pass_output(pipes, fd, left);
	}
}

static void close_for_steps(struct pipes *pipes)
{
	buf_free(&pipes->input);
	close_fd(&pipes->outer[STDIN_FILENO]);
	for (int fd = 0; fd < 3; fd++) {
		close_fd(&pipes->inner[fd]);
		capture_free(&pipes->captures[fd]);
	}
}

void pipes_release(struct pipes *pipes)
{
	struct channel *init = &pipes->boundary->channel;
	if (pipes->boundary->is_bridged && pipes->stream && init->fd >= 0)
		channel_post_message(init, MESSAGE_INPUT_DONE, pipes->stream, (struct message){ 0 },
				     -1);
	send_count_read(pipes);
	close_for_steps(pipes);
	pipes->is_released = true;
}

void pipes_close(struct pipes *pipes)
{
	close_for_steps(pipes);
	array_each(end, pipes->outer)
		close_fd(end);
}
