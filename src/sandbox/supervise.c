/* The supervisor's loop. Whatever comes over the channel is treated as hostile. */
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>

#include "base/interrupt.h"
#include "base/text.h"
#include "base/units.h"
#include "control/request.h"
#include "sandbox/signals.h"
#include "sandbox/watchdog.h"
#include "workspace/missing.h"

enum {
	LONGEST_WARNING_MS = 60000,
	FRAMES_AT_ONCE = 64,
	GREETING_TIMEOUT_MS = 60000,
};

struct loop {
	struct sandbox *sandbox;
	int64_t warn_at, kill_at, watch_at, measure_at; /* 0 when not due */
	const char *stop_reason; /* NULL when an attached sandbox was let go, which is no fault */
	int64_t interrupted_at;
	bool over;
	bool more_from_init, more_from_egress, more_from_broker;
};

static void tell(struct loop *loop, enum message_type message, uint32_t first, uint32_t second)
{
	struct channel *channel = &loop->sandbox->boundary.channel;
	struct error err;
	channel_post_message(channel, message, MAIN_COMMAND, (struct message){ { first, second } },
			     -1);
	/* If cordon-init has gone, reading the channel will show it. */
	channel_flush(channel, &err);
}

static void end_with(struct loop *loop, enum outcome outcome, const char *reason)
{
	sandbox_conclude(loop->sandbox, outcome, reason);
	loop->over = true;
}

static void send_size(struct loop *loop)
{
	uint32_t rows, columns;
	if (console_size(&loop->sandbox->console, &rows, &columns))
		tell(loop, MESSAGE_RESIZE, rows, columns);
}

/* Stops as a job does. At the deadline a timer wakes the supervisor, whatever the shell does. */
static void suspend(struct loop *loop, bool whole_job)
{
	sigset_t stop;
	sigemptyset(&stop);
	sigaddset(&stop, SIGTSTP);
	tell(loop, MESSAGE_PAUSE, 0, 0);
	console_restore(&loop->sandbox->console);
	kill(whole_job ? 0 : getpid(), SIGTSTP);
	pthread_sigmask(SIG_UNBLOCK, &stop, NULL);
	pthread_sigmask(SIG_BLOCK, &stop, NULL);
	if (steady_clock_ms() >= loop->sandbox->deadline)
		return;
	console_take(&loop->sandbox->console);
	send_size(loop);
	tell(loop, MESSAGE_RESUME, 0, 0);
}

static void ask_to_end(struct loop *loop, int number, const char *reason)
{
	struct sandbox *sandbox = loop->sandbox;
	if (!sandbox->command_sent) {
		end_with(loop, OUTCOME_STOPPED, reason);
		return;
	}
	if (sandbox->spec->is_gateway)
		gateway_refuse_more(sandbox);
	tell(loop, sandbox->spec->is_gateway ? MESSAGE_FINISH : MESSAGE_SIGNAL, (uint32_t)number,
	     0);
	tell(loop, MESSAGE_RESUME, 0, 0);
	if (!loop->kill_at) {
		loop->kill_at =
			steady_clock_ms() + (sandbox->boundary.is_frozen ? 0 : END_GRACE_MS);
		loop->stop_reason = reason;
	}
}

static void handle_signal(struct loop *loop, int number)
{
	int64_t now = steady_clock_ms();
	bool has_command = !loop->sandbox->spec->is_gateway && loop->sandbox->command_sent;
	if (number == STOP_SIGNAL) {
		bool cuts_setup = loop->sandbox->spec->setup && loop->sandbox->gateway.running;
		ask_to_end(loop, SIGTERM,
			   cuts_setup ? "`cordon stop` cut a step short"
			   : loop->sandbox->spec->batch
				   ? "`cordon stop` or the end of its batch ended the run"
				   : STOPPED_BY_COMMAND);
	} else if (number == SIGTERM || number == SIGHUP ||
		   (!has_command && (number == SIGINT || number == SIGQUIT))) {
		ask_to_end(loop, number,
			   arena_printf(loop->sandbox->arena, "SIG%s ended the run",
					sigabbrev_np(number)));
	} else if (number == SIGINT && loop->interrupted_at &&
		   now - loop->interrupted_at < END_GRACE_MS) {
		ask_to_end(loop, number, "a second interrupt ended the run");
	} else if (number == SIGTSTP) {
		suspend(loop, false);
	} else if (number == SIGWINCH || number == SIGCONT) {
		send_size(loop);
	} else {
		loop->interrupted_at = number == SIGINT ? now : loop->interrupted_at;
		tell(loop, MESSAGE_SIGNAL, (uint32_t)number, 0);
	}
}

static void command_ended(struct loop *loop, int status)
{
	struct result *result = &loop->sandbox->result;
	if (WIFEXITED(status))
		result->exit_code = WEXITSTATUS(status);
	else
		result->signal = WTERMSIG(status);
	if (loop->sandbox->relay && relay_saw_key(loop->sandbox->relay, result->signal))
		interrupt_note_typed(result->signal);
	loop->over = true;
}

static void command_not_started(struct loop *loop, uint32_t code, uint32_t step)
{
	struct sandbox *sandbox = loop->sandbox;
	const char *reason = explain_not_started(sandbox->arena, &sandbox->plan, &sandbox->spawn,
						 (int)(code & 0xfff), (enum spawn_step)step);
	bool by_exec = step == SPAWN_EXECUTE || step == SPAWN_FIND_INTERPRETER;
	if (by_exec)
		sandbox->result.exit_code = code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
	end_with(loop, by_exec ? OUTCOME_FAILED : OUTCOME_REFUSED, reason);
}

static bool may_carry_descriptor(uint32_t type)
{
	return type == MESSAGE_PROXY || type == MESSAGE_CONNECTION || type == MESSAGE_DIALLED;
}

static int handle_frame(struct loop *loop, struct frame *frame, struct error *err)
{
	struct message message;
	bool is_network = frame->type >= MESSAGE_LOOKUP;
	if (frame->type == MESSAGE_FAULT && message_decode(frame->payload, &message)) {
		/* Clean-up finds out whether a limit was the cause. */
		loop->sandbox->runtime_error =
			arena_printf(loop->sandbox->arena, "%s failed: %.1500s",
				     loop->sandbox->spec->policy->runtime, message.text);
		loop->over = true;
		return 0;
	}
	if (!message_decode(frame->payload, &message) ||
	    loop->sandbox->is_greeted == (frame->type == MESSAGE_HELLO) ||
	    (frame->fd_count && !may_carry_descriptor(frame->type)))
		return fail(err, "a frame of type %u is malformed or out of order", frame->type);
	if (frame->type == MESSAGE_INPUT_READ && loop->sandbox->boundary.is_bridged) {
		if (frame->stream != MAIN_COMMAND)
			pipes_note_read(loop->sandbox, frame->stream, message.number[0]);
		else if (loop->sandbox->relay)
			relay_note_read(loop->sandbox->relay, message.number[0]);
		return 0;
	}
	if (is_network)
		return network_handle_init(loop->sandbox, frame, &message, err);
	if (frame->stream != MAIN_COMMAND)
		return gateway_handle_init(loop->sandbox, frame, &message, err);
	uint32_t first = (uint32_t)message.number[0], second = (uint32_t)message.number[1];
	switch (frame->type) {
	case MESSAGE_HELLO:
		loop->sandbox->is_greeted = first == WIRE_VERSION;
		return first == WIRE_VERSION
			       ? 0
			       : fail(err, "it is of another version; install cordon again");
	case MESSAGE_NOT_STARTED:
		if (loop->sandbox->spec->is_gateway || !loop->sandbox->command_sent)
			return fail(err, "it has no main command");
		command_not_started(loop, first, second);
		return 0;
	case MESSAGE_SUSPENDED:
		if (loop->sandbox->console.interactive && !loop->kill_at)
			suspend(loop, true);
		return 0;
	case MESSAGE_EXITED:
		if (loop->sandbox->spec->is_gateway ? !loop->kill_at : !loop->sandbox->command_sent)
			return fail(err, "it told of the end of a command that it was not given");
		loop->sandbox->scratch_full = second;
		command_ended(loop, (int)(first & 0xffff));
		return 0;
	default:
		return fail(err, "there is no frame of type %u", frame->type);
	}
}

/* Returns whether more may be waiting, so that a flood cannot hold off the deadline. */
static bool read_channel(struct loop *loop)
{
	struct sandbox *sandbox = loop->sandbox;
	struct error err;
	for (int count = 0; count < FRAMES_AT_ONCE && !loop->over; count++) {
		struct frame frame;
		enum channel_state state =
			channel_receive(&sandbox->boundary.channel, &frame, &err);
		if (state == CHANNEL_IDLE)
			return false;
		if (state == CHANNEL_FRAME) {
			state = handle_frame(loop, &frame, &err) < 0 ? CHANNEL_BROKEN : state;
			frame_close(&frame);
		}
		if (state == CHANNEL_BROKEN)
			end_with(loop, OUTCOME_ERROR,
				 arena_printf(sandbox->arena, "cordon-init misbehaved: %s",
					      err.text));
		/* Clean-up finds out whether a limit was the cause. */
		loop->over |= state == CHANNEL_CLOSED;
	}
	return true;
}

int sandbox_await_greeting(struct sandbox *sandbox, struct error *err)
{
	struct loop loop = { .sandbox = sandbox };
	struct channel *channel = &sandbox->boundary.channel;
	struct pollfd events[] = { { channel->fd, POLLIN }, { sandbox->signals, POLLIN } };
	struct frame frame;
	enum channel_state state;
	int64_t end = steady_clock_ms() + GREETING_TIMEOUT_MS;
	while ((state = channel_receive(channel, &frame, err)) == CHANNEL_IDLE) {
		int64_t left = end - steady_clock_ms();
		if (left <= 0 || poll(events, ARRAY_LEN(events), (int)left) == 0)
			return fail(err, "%s was not ready after %d seconds",
				    sandbox->runtime->traits.name, GREETING_TIMEOUT_MS / 1000);
		if (sandbox_is_asked_to_end(sandbox))
			return fail(err, "the run was ended while %s started",
				    sandbox->runtime->traits.name);
	}
	if (state == CHANNEL_FRAME) {
		handle_frame(&loop, &frame, err);
		frame_close(&frame);
	}
	if (sandbox->runtime_error)
		return fail(err, "%s", sandbox->runtime_error);
	return sandbox->is_greeted
		       ? 0
		       : fail(err, "%s ended as it started", sandbox->runtime->traits.name);
}

static void warn_of_deadline(const struct sandbox *sandbox, int64_t now)
{
	auto_buf struct buf line = { 0 };
	buf_printf(&line, "%s left before the run is ended (%s)",
		   format_duration((uint64_t)(sandbox->deadline - now + 999) / 1000 * 1000).text,
		   text_equal(sandbox->deadline_limit, "timeout") ? "limits.timeout"
								  : "a grant's until");
	console_say(&sandbox->console, line.data, false);
}

static int64_t sooner(int64_t due, int64_t other)
{
	return other && other < due ? other : due;
}

static int64_t keep_setup_limit(struct loop *loop, int64_t now)
{
	struct setup *setup = loop->sandbox->spec->setup;
	struct error err;
	if (now < loop->measure_at)
		return loop->measure_at;
	int over = setup->check_growth(setup, &err);
	if (over > 0)
		sandbox_hit_limit(loop->sandbox, "disk");
	if (over < 0)
		sandbox_conclude(loop->sandbox, OUTCOME_ERROR, err.text);
	return loop->measure_at = steady_clock_ms() + WATCHDOG_PERIOD_MS;
}

/* Does what is due. Returns how long to wait for the next thing. */
static int keep_time(struct loop *loop)
{
	struct sandbox *sandbox = loop->sandbox;
	int64_t now = steady_clock_ms();
	if (now >= sandbox->deadline)
		sandbox_hit_limit(sandbox, sandbox->deadline_limit);
	if (loop->kill_at && now >= loop->kill_at && !loop->stop_reason)
		sandbox->result.exit_code = 0;
	if (loop->kill_at && now >= loop->kill_at)
		end_with(loop, loop->stop_reason ? OUTCOME_STOPPED : OUTCOME_OK, loop->stop_reason);
	int64_t gateway_due = sandbox->concluded ? 0 : gateway_keep_time(sandbox, now);
	bool is_at_work = !sandbox->spec->is_gateway || !gateway_is_idle(&sandbox->gateway);
	if (loop->warn_at && now >= loop->warn_at && !sandbox->concluded) {
		warn_of_deadline(sandbox, now);
		loop->warn_at = 0;
	}
	if (loop->watch_at && now >= loop->watch_at && is_at_work) {
		if (watchdog_over_limit(sandbox->root, sandbox->boundary.memory_limit))
			sandbox_hit_limit(sandbox, "memory");
		loop->watch_at = now + WATCHDOG_PERIOD_MS;
	}
	int64_t due = sooner(sooner(sooner(sandbox->deadline, loop->kill_at), loop->warn_at),
			     gateway_due);
	due = sooner(due, calls_keep_budget(sandbox, now));
	if (is_at_work)
		due = sooner(sooner(due, loop->watch_at), staging_keep_limit(sandbox, now));
	if (is_at_work && sandbox->spec->setup)
		due = sooner(due, keep_setup_limit(loop, now));
	/* A shell's fg sends no signal to a job that is already running. */
	if (sandbox->console.interactive && !sandbox->console.raw && sandbox->command_sent) {
		console_take(&sandbox->console);
		due = sooner(due, now + WATCHDOG_PERIOD_MS);
	}
	return due <= now ? 0 : due - now > INT_MAX ? INT_MAX : (int)(due - now);
}

static void plan_checks(struct loop *loop)
{
	const struct sandbox *sandbox = loop->sandbox;
	int64_t span = sandbox->deadline - sandbox->started_at;
	if (isatty(STDERR_FILENO))
		loop->warn_at = sandbox->deadline -
				(span / 5 < LONGEST_WARNING_MS ? span / 5 : LONGEST_WARNING_MS);
	if (sandbox->boundary.needs_watchdog)
		loop->watch_at = sandbox->started_at + WATCHDOG_PERIOD_MS;
}

enum {
	ON_INIT,
	ON_EGRESS,
	ON_BROKER,
	ON_SIGNAL,
	ON_RELAY,
	ON_MEMORY,
	ON_SYNC,
	ON_LIFELINE,
	ON_AGENT_OUTPUT,
	ON_AGENT_ERRORS,
	ON_PUBLISHED
};

/* What cordon-init sends makes work for both queues, so it is not read while either is long. */
static bool may_read_init(const struct sandbox *sandbox)
{
	return !channel_is_congested(&sandbox->network.egress) &&
	       !channel_is_congested(&sandbox->broker.channel) &&
	       sandbox->boundary.channel.waiting_bytes < 2 * (size_t)FRAME_LIMIT_INWARD;
}

/* While a question is open, what is typed at the terminal is its answer. */
static int lifeline_of(const struct loop *loop)
{
	const struct sandbox *sandbox = loop->sandbox;
	bool is_prompts = sandbox->gateway.approvals.prompted && isatty(STDIN_FILENO);
	return sandbox->spec->is_attached && !loop->kill_at && !is_prompts ? STDIN_FILENO : -1;
}

static void handle_lifeline(struct loop *loop)
{
	char ignored[4096];
	ssize_t got = read(STDIN_FILENO, ignored, sizeof ignored);
	if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
		ask_to_end(loop, SIGTERM, NULL);
}

static void take_turn(struct loop *loop, int wait_ms)
{
	struct sandbox *sandbox = loop->sandbox;
	struct channel *init = &sandbox->boundary.channel;
	struct network *network = &sandbox->network;
	struct error err;
	bool reads_init = may_read_init(sandbox);
	static struct pollfd events[ON_PUBLISHED + MAX_PUBLISHED + GATEWAY_EVENTS];
	const struct pollfd fixed[ON_PUBLISHED] = {
		[ON_INIT] = { reads_init || init->first ? init->fd : -1,
			      (short)(channel_events(init) & (reads_init ? ~0 : ~POLLIN)) },
		[ON_EGRESS] = { network->egress.fd, channel_events(&network->egress) },
		[ON_BROKER] = { sandbox->broker.channel.fd,
				channel_events(&sandbox->broker.channel) },
		[ON_SIGNAL] = { sandbox->signals, POLLIN },
		[ON_RELAY] = { sandbox->relay ? relay_event_fd(sandbox->relay) : -1, POLLIN },
		[ON_LIFELINE] = { lifeline_of(loop), POLLIN },
		[ON_AGENT_OUTPUT] = { observing_fd(sandbox, STDOUT_FILENO), POLLIN },
		[ON_AGENT_ERRORS] = { observing_fd(sandbox, STDERR_FILENO), POLLIN },
		[ON_SYNC] = { sandbox->boundary.sync.channel.fd, POLLIN },
		[ON_MEMORY] = { sandbox->boundary.cgroups.oom_event, POLLIN },
	};
	memcpy(events, fixed, sizeof fixed);
	publish_interest(sandbox, events + ON_PUBLISHED);
	size_t on_gateway = ON_PUBLISHED + network->listener_count;
	size_t count = on_gateway + gateway_interest(&sandbox->gateway, events + on_gateway);
	bool is_busy = (loop->more_from_init && reads_init) || loop->more_from_egress ||
		       loop->more_from_broker;
	if (poll(events, count, is_busy ? 0 : wait_ms) < 0) {
		/* EINVAL is for more events than the limit on descriptors. */
		if (errno != EINTR)
			sandbox_fall_short(sandbox, errno == EINVAL ? EMFILE : errno,
					   "wait for events");
		return;
	}
	sandbox->is_sync_fresh &= gateway_is_idle(&sandbox->gateway);
	if (events[ON_RELAY].revents || events[ON_MEMORY].revents)
		sandbox_check_limits(sandbox, events[ON_MEMORY].revents);
	if (events[ON_AGENT_OUTPUT].revents || events[ON_AGENT_ERRORS].revents)
		observing_serve(sandbox);
	if (events[ON_BROKER].revents || loop->more_from_broker)
		loop->more_from_broker = broker_serve(sandbox);
	if (events[ON_EGRESS].revents || loop->more_from_egress)
		loop->more_from_egress = egress_serve(sandbox);
	if (reads_init && (events[ON_INIT].revents || loop->more_from_init))
		loop->more_from_init = read_channel(loop);
	if (events[ON_SYNC].revents && !loop->over)
		workspace_sync_read(sandbox);
	gateway_serve(sandbox, events + on_gateway);
	if (events[ON_LIFELINE].revents)
		handle_lifeline(loop);
	for (size_t i = 0; i < network->listener_count; i++)
		if (events[ON_PUBLISHED + i].revents)
			publish_accept(sandbox, i);
	for (int number;
	     events[ON_SIGNAL].revents && !loop->over && (number = sandbox_next_signal(sandbox));)
		handle_signal(loop, number);
	channel_flush(init, &err);
	channel_flush(&network->egress, &err);
	channel_flush(&sandbox->broker.channel, &err);
}

void sandbox_supervise(struct sandbox *sandbox)
{
	struct loop loop = { .sandbox = sandbox, .more_from_init = sandbox->is_greeted };
	const struct run_spec *request = sandbox->spec;
	plan_checks(&loop);
	if (request->is_gateway && !request->announce(sandbox->run.id, request->listener))
		end_with(&loop, OUTCOME_STOPPED,
			 "nobody was left to be told that the sandbox is ready");
	else if (!sandbox->command_sent && !loop.over)
		main_command_admit(sandbox);
	while (!loop.over) {
		int wait_ms = keep_time(&loop);
		if (sandbox->concluded || sandbox->runtime_error)
			break;
		take_turn(&loop, wait_ms);
	}
	if (loop.stop_reason)
		sandbox_conclude(sandbox, OUTCOME_STOPPED, loop.stop_reason);
}
