#include "stdio/relay.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/sysmacros.h>

#include "base/read_ahead.h"
#include "base/units.h"
#include "stdio/pipe.h"
#include "stdio/terminal_filter.h"

enum {
	CHUNK = 65536,
	BULK = 8192, /* less is copied, so that the tail has a command's last words */
	WIDE_PIPE = 1 << 20,
	STACK_SIZE = 256 << 10,
	RETRY_MS = 100,
	BORROW_MS = 20
};

struct pump {
	struct relay *relay;
	int outer; /* the operator's descriptor */
	int pipe;  /* our end; -1 when this stream needs no pump */
	bool started;
	pthread_t thread;
	struct capture capture;
	struct tail tail;
	struct terminal_filter filter;
};

struct relay {
	struct relay_settings settings;
	struct pump pumps[3];
	int unread; /* a copy of the workload's end of stdin, to see what it left there */
	int event, stop;
	pthread_mutex_t screen; /* held for each write to the terminal, and by relay_borrow */
	atomic_bool is_borrowed;
	atomic_int_fast64_t typed_at;
	int keys[2]; /* a pipe for what is typed meanwhile */
	atomic_uint_fast64_t output_used, input_read;
	atomic_bool input_was_shared;
	atomic_int outputs_running, write_error, read_error;
	atomic_bool input_over_limit, output_over_limit, saw_interrupt, saw_quit;
};

static void announce(struct relay *relay)
{
	eventfd_write(relay->event, 1);
}

/* False once the input is to stop. With fd -1 it only waits. */
static bool await(const struct relay *relay, int fd, short events, int timeout_ms)
{
	struct pollfd waits[] = { { relay->stop, POLLIN, 0 }, { fd, events, 0 } };
	while (poll(waits, ARRAY_LEN(waits), timeout_ms) < 0 && errno == EINTR)
		continue;
	return !waits[0].revents;
}

/* Returns how many of the bytes did not go in. */
static size_t feed(struct pump *pump, const char *bytes, size_t len)
{
	while (len > 0) {
		ssize_t sent = write(pump->pipe, bytes, len);
		if (sent > 0) {
			bytes += sent;
			len -= (size_t)sent;
		} else if (errno != EAGAIN || !await(pump->relay, pump->pipe, POLLOUT, -1)) {
			break;
		}
	}
	return len;
}

/* How many of the bytes that went in the workload has not read. */
static uint64_t count_unread(const struct relay *relay, uint64_t fed)
{
	uint64_t used = relay->input_read, waiting = bytes_waiting(relay->unread);
	if (relay->settings.is_tunnelled)
		return used < fed ? fed - used : 0;
	return MIN(waiting, fed);
}

static void note_keys(struct relay *relay, const char *bytes, size_t len)
{
	const struct termios *keys = relay->settings.keys;
	if (keys && memchr(bytes, keys->c_cc[VINTR], len))
		relay->saw_interrupt = true;
	if (keys && memchr(bytes, keys->c_cc[VQUIT], len))
		relay->saw_quit = true;
}

/* Escape sequences still go in, since the workload may wait for the terminal's answer to a query.
 */
static bool divert_keys(struct relay *relay, const char *bytes, size_t len)
{
	if (!relay->settings.keys)
		return false;
	relay->typed_at = steady_clock_ms();
	bool is_diverted = relay->is_borrowed && (*bytes != '\x1b' || len == 1);
	if (is_diverted)
		(void)!write(relay->keys[1], bytes, len);
	return is_diverted;
}

static void *pump_input(void *argument)
{
	struct pump *pump = argument;
	struct relay *relay = pump->relay;
	auto_free char *chunk = must_have(malloc(CHUNK));
	uint64_t allowed = relay->settings.input_limit, fed = 0;
	size_t undelivered = 0;
	struct read_ahead input = { pump->outer, .peeks = true };
	for (int look_ms = 0; !undelivered;) {
		struct pollfd wanted = read_ahead_interest(&input);
		look_ms = input.peeked ? next_look_ms(look_ms) : -1;
		if (!await(relay, wanted.fd, wanted.events, look_ms))
			break;
		ssize_t got = read_ahead_next(&input, chunk, CHUNK);
		if (got < 0 && input.peeked) {
			if (read_ahead_note(&input, fed - count_unread(relay, fed)))
				continue;
			relay->input_was_shared = true;
			announce(relay);
			break;
		}
		/* A terminal gives EIO to a job in the background. */
		if (got < 0 &&
		    (errno == EAGAIN || errno == EINTR || (errno == EIO && isatty(pump->outer)))) {
			await(relay, -1, 0, RETRY_MS);
			continue;
		}
		if (got < 0) {
			relay->read_error = errno;
			announce(relay);
			break;
		}
		if (got == 0) {
			close_fd(&pump->pipe);
			break;
		}
		if (divert_keys(relay, chunk, (size_t)got))
			continue;
		size_t part = (uint64_t)got < allowed ? (size_t)got : (size_t)allowed;
		allowed -= part;
		note_keys(relay, chunk, part);
		undelivered = feed(pump, chunk, part) + ((size_t)got - part);
		fed += (size_t)got - undelivered;
	}
	/* The limit is reached only if the workload reads that far. It never sees a false end. */
	while (undelivered && await(relay, -1, 0, RETRY_MS / 10) && !relay->input_over_limit) {
		relay->input_over_limit = count_unread(relay, fed) == 0;
		if (relay->input_over_limit)
			announce(relay);
	}
	await(relay, -1, 0, -1);
	if (!read_ahead_give_back(&input, fed - count_unread(relay, fed)))
		relay->input_was_shared = true;
	return NULL;
}

static int splice_exactly(struct pump *pump, size_t len)
{
	while (len > 0) {
		ssize_t moved = splice(pump->pipe, NULL, pump->outer, NULL, len, 0);
		if (moved > 0)
			len -= (size_t)moved;
		else if (moved == 0)
			break;
		else if (errno == EAGAIN)
			poll(&(struct pollfd){ pump->outer, POLLOUT, 0 }, 1, -1);
		else if (errno != EINTR)
			return -1;
	}
	return 0;
}

/* With no bytes, it turns off what the workload has left on. */
static int draw(struct pump *pump, const char *bytes, size_t len)
{
	auto_buf struct buf filtered = { 0 };
	pthread_mutex_lock(&pump->relay->screen);
	if (bytes)
		terminal_filter_add(&pump->filter, bytes, len, &filtered);
	else
		terminal_filter_restore(&pump->filter, &filtered);
	int status = write_all(pump->outer, filtered.data, filtered.len);
	pthread_mutex_unlock(&pump->relay->screen);
	return status;
}

static int copy_exactly(struct pump *pump, size_t len, bool to_terminal)
{
	auto_free char *chunk = must_have(malloc(MIN(len, CHUNK)));
	for (ssize_t got; len > 0 && (got = read(pump->pipe, chunk, MIN(len, CHUNK))) > 0;) {
		len -= (size_t)got;
		tail_add(&pump->tail, chunk, (size_t)got);
		if (pump->capture.limit) {
			capture_add(&pump->capture, chunk, (size_t)got);
			continue;
		}
		if ((to_terminal ? draw(pump, chunk, (size_t)got)
				 : write_all(pump->outer, chunk, (size_t)got)) < 0)
			return -1;
	}
	return 0;
}

/* Takes from the budget that stdout and stderr share. */
static size_t reserve_output(struct relay *relay, size_t wanted)
{
	uint64_t used = atomic_fetch_add(&relay->output_used, wanted),
		 limit = relay->settings.output_limit;
	uint64_t left = used < limit ? limit - used : 0;
	return wanted < left ? wanted : (size_t)left;
}

static void *pump_output(void *argument)
{
	struct pump *pump = argument;
	struct relay *relay = pump->relay;
	struct stat st;
	bool to_terminal = relay->settings.terminal_fds >> pump->outer & 1, widened = false,
	     over_limit = false;
	bool to_pipe = !pump->capture.limit && fstat(pump->outer, &st) == 0 && S_ISFIFO(st.st_mode);
	for (struct pollfd wait = { pump->pipe, POLLIN, 0 }; !over_limit;) {
		poll(&wait, 1, -1);
		size_t waiting = bytes_waiting(pump->pipe);
		if (waiting == 0 && wait.revents & POLLHUP)
			break;
		if (waiting >= CHUNK && !widened && !to_terminal) {
			fcntl(pump->pipe, F_SETPIPE_SZ, WIDE_PIPE);
			widened = true;
		}
		size_t part = reserve_output(relay, waiting);
		over_limit = part < waiting;
		if (part && (to_pipe && part >= BULK ? splice_exactly(pump, part)
						     : copy_exactly(pump, part, to_terminal)) < 0) {
			/* A reader that has gone is no fault: the workload gets SIGPIPE, as it
			 * would outside. */
			if (errno != EPIPE && errno != ECONNRESET && !to_terminal)
				relay->write_error = errno;
			close_fd(&pump->pipe);
			break;
		}
	}
	if (to_terminal)
		draw(pump, NULL, 0);
	if (over_limit)
		relay->output_over_limit = true;
	if (--relay->outputs_running == 0 || over_limit || relay->write_error)
		announce(relay);
	return NULL;
}

/* One pipe for both keeps their order, as with 2>&1. */
static bool outputs_are_one(const struct relay_settings *settings)
{
	uint32_t both = 1 << STDOUT_FILENO | 1 << STDERR_FILENO;
	return !settings->capture_size && ((settings->terminal_fds & both) == both ||
					   same_open_file(STDOUT_FILENO, STDERR_FILENO));
}

static bool input_is_empty(void)
{
	struct stat st;
	return fstat(STDIN_FILENO, &st) < 0 || (S_ISCHR(st.st_mode) && st.st_rdev == makedev(1, 3));
}

static int open_pipes(struct relay *relay, int inner[3])
{
	for (int fd = 0; fd < 3; fd++) {
		if (fd == STDERR_FILENO && outputs_are_one(&relay->settings))
			return inner[fd] = fcntl(inner[STDOUT_FILENO], F_DUPFD_CLOEXEC, 0);
		if (open_workload_pipe(relay->settings.owner, fd, &inner[fd],
				       &relay->pumps[fd].pipe) < 0)
			return -1;
	}
	return 0;
}

struct relay *relay_open(const struct relay_settings *settings, int inner[3], struct error *err)
{
	struct relay *relay = must_have(calloc(1, sizeof *relay));
	relay->settings = *settings;
	relay->unread = relay->keys[0] = relay->keys[1] = -1;
	pthread_mutex_init(&relay->screen, NULL);
	for (int fd = 0; fd < 3; fd++)
		relay->pumps[fd] =
			(struct pump){ relay, fd, -1, .capture.limit = settings->capture_size,
				       .filter.one_way =
					       !(settings->terminal_fds & 1 << STDIN_FILENO) };
	relay->event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	relay->stop = eventfd(0, EFD_CLOEXEC);
	if (relay->event < 0 || relay->stop < 0 || open_pipes(relay, inner) < 0 ||
	    (settings->keys && pipe2(relay->keys, O_CLOEXEC | O_NONBLOCK) < 0) ||
	    (relay->unread = fcntl(inner[STDIN_FILENO], F_DUPFD_CLOEXEC, 0)) < 0 ||
	    set_nonblocking(relay->pumps[STDIN_FILENO].pipe) < 0) {
		error_format(err, errno, "cannot make the pipes for the command");
		relay_close(relay);
		return NULL;
	}
	if (input_is_empty())
		close_fd(&relay->pumps[STDIN_FILENO].pipe);
	return relay;
}

int relay_start(struct relay *relay, struct error *err)
{
	pthread_attr_t attributes;
	int status = 0;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	for (int fd = 0; fd < 3 && status == 0; fd++) {
		struct pump *pump = &relay->pumps[fd];
		if (pump->pipe < 0)
			continue;
		relay->outputs_running += fd != STDIN_FILENO;
		status = pthread_create(&pump->thread, &attributes,
					fd == STDIN_FILENO ? pump_input : pump_output, pump);
		pump->started = status == 0;
		relay->outputs_running -= fd != STDIN_FILENO && !pump->started;
	}
	pthread_attr_destroy(&attributes);
	errno = status;
	return status ? fail_errno(err, "cannot start a thread") : 0;
}

int relay_event_fd(const struct relay *relay)
{
	return relay->event;
}

struct relay_state relay_poll(struct relay *relay)
{
	eventfd_t events;
	eventfd_read(relay->event, &events);
	bool drained = relay->outputs_running == 0;
	return (struct relay_state){
		relay->input_over_limit, relay->output_over_limit, drained,
		relay->write_error,      relay->read_error,        relay->input_was_shared
	};
}

void relay_note_read(struct relay *relay, uint64_t count)
{
	relay->input_read = count;
}

bool relay_saw_key(const struct relay *relay, int number)
{
	return number == SIGINT ? relay->saw_interrupt : number == SIGQUIT && relay->saw_quit;
}

int64_t relay_typed_at(const struct relay *relay)
{
	return relay->typed_at;
}

const struct terminal_filter *relay_borrow(struct relay *relay, int *keys)
{
	char earlier[256];
	struct timespec deadline = timespec_of(wall_clock_ms() + BORROW_MS);
	if (pthread_mutex_timedlock(&relay->screen, &deadline) != 0)
		return NULL;
	while (read(relay->keys[0], earlier, sizeof earlier) > 0)
		continue;
	relay->is_borrowed = true;
	*keys = relay->keys[0];
	return &relay->pumps[STDOUT_FILENO].filter;
}

void relay_give_back(struct relay *relay)
{
	relay->is_borrowed = false;
	pthread_mutex_unlock(&relay->screen);
}

/* False if its thread is stuck on the operator's side. */
static bool join_pump(struct pump *pump)
{
	struct timespec deadline;
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec++;
	if (pump->started && pthread_timedjoin_np(pump->thread, NULL, &deadline) == 0)
		pump->started = false;
	return !pump->started;
}

void relay_stop_input(struct relay *relay)
{
	eventfd_write(relay->stop, 1);
	/* Its last step can still find a fault. */
	join_pump(&relay->pumps[STDIN_FILENO]);
}

const struct capture *relay_capture(struct relay *relay, int fd)
{
	return relay->settings.capture_size && relay->outputs_running == 0
		       ? &relay->pumps[fd].capture
		       : NULL;
}

const char *relay_tail(const struct relay *relay, int fd)
{
	return relay->outputs_running == 0 ? relay->pumps[fd].tail.text : "";
}

void relay_close(struct relay *relay)
{
	bool all_ended = true;
	eventfd_write(relay->stop, 1);
	array_each(pump, relay->pumps)
		all_ended = all_ended && join_pump(pump);
	/* A thread that is stuck keeps the relay until the process ends. */
	if (!all_ended)
		return;
	array_each(pump, relay->pumps) {
		close_fd(&pump->pipe);
		capture_free(&pump->capture);
	}
	close_fd(&relay->unread);
	array_each(end, relay->keys)
		close_fd(end);
	close_fd(&relay->event);
	close_fd(&relay->stop);
	free(relay);
}
