/* A request's stdin, stdout and stderr. Only these pipes go inside, and every byte is counted. */
#include <sys/ioctl.h>

#include "base/read_ahead.h"
#include "control/request.h"

static size_t bytes_waiting(int pipe)
{
	int count = 0;
	return pipe < 0 || ioctl(pipe, FIONREAD, &count) < 0 ? 0 : (size_t)count;
}

static void ask_for_input(struct request *request)
{
	request->pipes.awaits_input = true;
	channel_post(&request->caller, &(struct frame){ CONTROL_WANT_INPUT });
}

static int open_pipe(const struct identity *owner, struct pipes *pipes, int fd)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;
	pipes->inner[fd] = ends[fd != STDIN_FILENO];
	pipes->outer[fd] = ends[fd == STDIN_FILENO];
	/* Only a pipe's owner can open it again as /dev/stdout. */
	if (geteuid() == 0 && fchown(ends[0], owner->host_uid, owner->host_gid) < 0)
		return -1;
	return fcntl(pipes->outer[fd], F_SETFL, O_NONBLOCK);
}

int pipes_open(const struct sandbox *sandbox, struct request *request, struct error *err)
{
	struct pipes *pipes = &request->pipes;
	pipes->is_tunnelled = sandbox->boundary.is_bridged;
	for (int fd = 0; fd < 3; fd++) {
		pipes->captures[fd].limit = request->order.capture_size;
		int status = fd == STDERR_FILENO && request->order.joins_output
				     ? (pipes->inner[fd] = fcntl(pipes->inner[STDOUT_FILENO],
								 F_DUPFD_CLOEXEC, 0))
				     : open_pipe(&sandbox->plan.identity, pipes, fd);
		if (status < 0)
			return fail_errno(err, "cannot make the pipes for the command");
	}
	if (request->order.has_input)
		ask_for_input(request);
	return 0;
}

void pipes_interest(const struct request *request, struct pollfd *events)
{
	const struct pipes *pipes = &request->pipes;
	bool reads = request->state == REQUEST_ANSWERED ||
		     (request->state == REQUEST_RUNNING && !request->step.is_killed &&
		      !channel_is_congested(&request->caller));
	events[STDIN_FILENO] =
		(struct pollfd){ pipes->input.len ? pipes->outer[STDIN_FILENO] : -1, POLLOUT };
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		events[fd] = (struct pollfd){ reads ? pipes->outer[fd] : -1, POLLIN };
}

static void feed(struct request *request)
{
	struct pipes *pipes = &request->pipes;
	ssize_t sent = write(pipes->outer[STDIN_FILENO], pipes->input.data, pipes->input.len);
	if (sent > 0)
		buf_drop_front(&pipes->input, (size_t)sent);
	if (!pipes->input.len && !pipes->input_dropped)
		ask_for_input(request);
}

void pipes_end_input(struct sandbox *sandbox, struct request *request)
{
	close_fd(&request->pipes.outer[STDIN_FILENO]);
	/* A write waits for this, lest it take the supervisor's death for the end of the file. */
	if (request->order.kind == OPERATION_WRITE)
		channel_post_message(&sandbox->boundary.channel, MESSAGE_SIGNAL,
				     request->step.stream, (struct message){ 0 }, -1);
}

/* Input over the limit gets no end, so that the command cannot take a part for the whole. */
bool pipes_take_input(struct sandbox *sandbox, struct request *request, struct slice bytes)
{
	struct pipes *pipes = &request->pipes;
	uint64_t room = sandbox->spec->policy->limits.input.value - pipes->input_taken;
	size_t part = bytes.len < room ? bytes.len : (size_t)room;
	if (request->state == REQUEST_ANSWERED)
		return true;
	if (!pipes->awaits_input || bytes.len > CONTROL_CHUNK)
		return false;
	pipes->awaits_input = false;
	if (!pipes->input_taken && request->order.kind == OPERATION_COMMAND)
		pipes->first_chunk = part;
	pipes->input_taken += part;
	pipes->input_dropped = (uint32_t)(bytes.len - part);
	buf_add(&pipes->input, bytes.ptr, part);
	if (bytes.len == 0)
		pipes_end_input(sandbox, request);
	else if (part)
		feed(request);
	return true;
}

void pipes_note_read(struct sandbox *sandbox, uint32_t stream, uint64_t count)
{
	each_request(request, &sandbox->gateway)
		if (request->pipes.stream == stream)
			request->pipes.input_read = count;
}

/* The workload can falsify either figure, but only within what it was given. */
static uint64_t count_read(const struct pipes *pipes)
{
	uint64_t fed = pipes->input_taken - pipes->input.len;
	if (pipes->is_tunnelled)
		return pipes->input_read < fed ? pipes->input_read : fed;
	uint64_t waiting = fed ? bytes_waiting(pipes->inner[STDIN_FILENO]) : 0;
	return waiting < fed ? fed - waiting : 0;
}

static void tell_input_read(struct request *request)
{
	channel_post_message(&request->caller, CONTROL_INPUT_READ, 0,
			     (struct message){ { count_read(&request->pipes) } }, -1);
}

int pipes_poll_input(struct request *request)
{
	struct pipes *pipes = &request->pipes;
	if (pipes->first_chunk && count_read(pipes) >= pipes->first_chunk) {
		tell_input_read(request);
		pipes->first_chunk = 0;
	}
	bool has_more = pipes->first_chunk && pipes->outer[STDIN_FILENO] >= 0;
	pipes->look_ms = has_more || pipes->input_dropped ? next_look_ms(pipes->look_ms) : 0;
	return pipes->look_ms;
}

bool pipes_are_starved(const struct request *request)
{
	const struct pipes *pipes = &request->pipes;
	return pipes->input_dropped && count_read(pipes) == pipes->input_taken;
}

/* Returns how many bytes it read. */
static size_t pass_output(struct sandbox *sandbox, struct request *request, int fd, size_t most)
{
	static char chunk[CONTROL_CHUNK];
	struct pipes *pipes = &request->pipes;
	uint64_t room = sandbox->spec->policy->limits.output.value - pipes->output_given;
	ssize_t got = read(pipes->outer[fd], chunk, most < sizeof chunk ? most : sizeof chunk);
	if (got == 0)
		close_fd(&pipes->outer[fd]);
	if (got <= 0)
		return 0;
	size_t part = (uint64_t)got < room ? (size_t)got : (size_t)room;
	pipes->output_given += part;
	if (request->state == REQUEST_ANSWERED) {
		if (part < (size_t)got)
			close_fd(&pipes->outer[fd]);
		return (size_t)got;
	}
	if (request->order.capture_size)
		capture_add(&pipes->captures[fd], chunk, part);
	else if (part && request->caller.fd >= 0)
		channel_post(&request->caller,
			     &(struct frame){ fd == STDOUT_FILENO ? CONTROL_STDOUT : CONTROL_STDERR,
					      .payload = { (const uint8_t *)chunk, part } });
	if (part < (size_t)got)
		request_hit_limit(sandbox, request, "output");
	return (size_t)got;
}

void pipes_serve(struct sandbox *sandbox, struct request *request, const struct pollfd *events)
{
	if (events[STDIN_FILENO].revents && request->pipes.input.len)
		feed(request);
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		if (events[fd].revents && request->pipes.outer[fd] >= 0)
			pass_output(sandbox, request, fd, SIZE_MAX);
}

/* No more than is there now, since a background process could write for ever. */
void pipes_collect(struct sandbox *sandbox, struct request *request)
{
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
		size_t left = bytes_waiting(request->pipes.outer[fd]);
		for (size_t got = 1; left && got; left -= got)
			got = pass_output(sandbox, request, fd, left);
	}
}

void pipes_let_go(struct sandbox *sandbox, struct request *request)
{
	struct pipes *pipes = &request->pipes;
	if (pipes->is_tunnelled && pipes->stream && sandbox->boundary.channel.fd >= 0)
		channel_post_message(&sandbox->boundary.channel, MESSAGE_INPUT_DONE, pipes->stream,
				     (struct message){ 0 }, -1);
	tell_input_read(request);
	buf_free(&pipes->input);
	close_fd(&pipes->outer[STDIN_FILENO]);
	for (int fd = 0; fd < 3; fd++) {
		close_fd(&pipes->inner[fd]);
		capture_free(&pipes->captures[fd]);
	}
}

void pipes_close(struct pipes *pipes)
{
	buf_free(&pipes->input);
	for (int fd = 0; fd < 3; fd++) {
		close_fd(&pipes->inner[fd]);
		close_fd(&pipes->outer[fd]);
		capture_free(&pipes->captures[fd]);
	}
}
