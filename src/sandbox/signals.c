/* What the operator asks for by a signal, or by closing an attached sandbox's stdin. */
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>

#include "base/interrupt.h"
#include "base/units.h"
#include "sandbox/sandbox.h"

int signals_catch(struct sandbox *sandbox, struct error *err)
{
	if (sandbox->signals.fd >= 0)
		return 0;
	sigset_t set = signals_not_ignored(SIGNAL_SET(SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1,
						      SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT));
	sigaddset(&set, STOP_SIGNAL);
	sandbox->signals.fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	sigaddset(&set, SIGTTIN);
	sigaddset(&set, SIGTTOU);
	sigaddset(&set, SIGPIPE);
	if (sandbox->signals.fd < 0 || sigprocmask(SIG_BLOCK, &set, NULL) < 0)
		return fail_errno(err, "cannot catch signals");
	return 0;
}

static void send_to_init(struct sandbox *sandbox, enum message_type type, uint32_t first,
			 uint32_t second)
{
	struct channel *channel = &sandbox->boundary.channel;
	struct error err;
	channel_post_message(channel, type, MAIN_COMMAND, (struct message){ { first, second } },
			     -1);
	/* If cordon-init has gone, reading the channel will show it. */
	channel_flush(channel, &err);
}

static void send_size(struct sandbox *sandbox)
{
	uint32_t rows, columns;
	if (console_size(&sandbox->streams.console, &rows, &columns))
		send_to_init(sandbox, MESSAGE_RESIZE, rows, columns);
}

/* At the deadline a timer wakes the supervisor, whatever the shell does. */
void signals_suspend(struct sandbox *sandbox, bool whole_job)
{
	sigset_t stop = SIGNAL_SET(SIGTSTP);
	send_to_init(sandbox, MESSAGE_PAUSE, 0, 0);
	dialog_close(&sandbox->streams.dialog);
	console_restore(&sandbox->streams.console);
	kill(whole_job ? 0 : getpid(), SIGTSTP);
	pthread_sigmask(SIG_UNBLOCK, &stop, NULL);
	pthread_sigmask(SIG_BLOCK, &stop, NULL);
	if (steady_clock_ms() >= sandbox->timers.deadline)
		return;
	console_take(&sandbox->streams.console);
	send_size(sandbox);
	send_to_init(sandbox, MESSAGE_RESUME, 0, 0);
}

static void stop(struct sandbox *sandbox, int number, const char *reason)
{
	struct context *context = &sandbox->context;
	if (context->phase == PHASE_ADMITTING) {
		context_conclude(context, OUTCOME_STOPPED, reason);
		return;
	}
	if (context->phase == PHASE_RUNNING) {
		context->phase = PHASE_STOPPING;
		sandbox->signals.kill_at =
			steady_clock_ms() + (sandbox->boundary.is_frozen ? 0 : END_GRACE_MS);
		sandbox->signals.stop_reason = reason;
	}
	if (sandbox->spec->is_gateway)
		admission_close(&sandbox->admission);
	send_to_init(sandbox, sandbox->spec->is_gateway ? MESSAGE_FINISH : MESSAGE_SIGNAL,
		     (uint32_t)number, 0);
	send_to_init(sandbox, MESSAGE_RESUME, 0, 0);
}

void signals_let_go(struct sandbox *sandbox, bool with_grace)
{
	if (sandbox->context.phase != PHASE_RUNNING)
		return;
	stop(sandbox, SIGTERM, NULL);
	if (!with_grace)
		sandbox->signals.kill_at = 1;
}

static const char *explain_stop_command(const struct sandbox *sandbox)
{
	if (sandbox->spec->setup && sandbox->admission.callers)
		return "`cordon stop` cut a step short";
	return sandbox->spec->batch ? "`cordon stop` or the end of its batch ended the run"
				    : STOPPED_BY_COMMAND;
}

/* The image is made from the live sandbox, which its build then ends. */
static bool hand_stop_to_build(struct sandbox *sandbox)
{
	const struct setup *setup = sandbox->spec->setup;
	if (!setup || setup->finisher != getppid() || sandbox->gateway.takes_only_commit ||
	    sandbox->admission.callers)
		return false;
	sandbox->gateway.takes_only_commit = true;
	return kill(setup->finisher, FINISH_SIGNAL) == 0;
}

static void handle_while_live(struct sandbox *sandbox, int number)
{
	struct signals *signals = &sandbox->signals;
	if (number == STOP_SIGNAL && hand_stop_to_build(sandbox))
		return;
	int64_t now = steady_clock_ms();
	bool has_command = !sandbox->spec->is_gateway && sandbox->context.phase > PHASE_ADMITTING;
	if (number == STOP_SIGNAL) {
		stop(sandbox, SIGTERM, explain_stop_command(sandbox));
	} else if (number == SIGTERM || number == SIGHUP ||
		   (!has_command && (number == SIGINT || number == SIGQUIT))) {
		stop(sandbox, number,
		     arena_printf(sandbox->context.arena, "SIG%s ended the run",
				  sigabbrev_np(number)));
	} else if (number == SIGINT && signals->interrupted_at &&
		   now - signals->interrupted_at < END_GRACE_MS) {
		stop(sandbox, number, "a second interrupt ended the run");
	} else if (number == SIGTSTP) {
		signals_suspend(sandbox, false);
	} else if (number == SIGWINCH || number == SIGCONT) {
		send_size(sandbox);
	} else {
		signals->interrupted_at = number == SIGINT ? now : signals->interrupted_at;
		send_to_init(sandbox, MESSAGE_SIGNAL, (uint32_t)number, 0);
	}
}

/* Giving up a guest's last changes loses them, so only a second interrupt does that. */
static void interrupt_last_sync(struct sandbox *sandbox)
{
	struct sync_state *sync = &sandbox->workspace.sync;
	if (sync->interrupts++ == 0)
		console_say(&sandbox->streams.console,
			    "the last changes are still coming back from the guest; interrupt "
			    "again to give them up",
			    false);
}

static void read_signals(void *user, short events)
{
	struct sandbox *sandbox = user;
	for (struct signalfd_siginfo info;
	     read(sandbox->signals.fd, &info, sizeof info) == sizeof info;) {
		int number = (int)info.ssi_signo;
		enum phase phase = sandbox->context.phase;
		interrupt_note(number);
		if (phase > PHASE_LAUNCHING && phase < PHASE_ENDING)
			handle_while_live(sandbox, number);
		else if (number == SIGINT || number == SIGTERM || number == SIGHUP ||
			 number == STOP_SIGNAL || (number == SIGQUIT && phase == PHASE_LAUNCHING))
			sandbox->signals.end_requests++;
		if (number == SIGINT && phase == PHASE_ENDING && sandbox->boundary.needs_sync &&
		    workspace_is_busy(&sandbox->workspace))
			interrupt_last_sync(sandbox);
	}
}

bool signals_ask_to_end(const void *user)
{
	struct sandbox *sandbox = (struct sandbox *)user;
	read_signals(sandbox, POLLIN);
	return sandbox->signals.end_requests;
}

static void read_lifeline(void *user, short events)
{
	struct sandbox *sandbox = user;
	char ignored[4096];
	ssize_t got = read(STDIN_FILENO, ignored, sizeof ignored);
	if (sandbox->context.phase == PHASE_RUNNING &&
	    (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)))
		stop(sandbox, SIGTERM, NULL);
}

static void read_warm_link(void *user, short events)
{
	struct sandbox *sandbox = user;
	char call;
	ssize_t got = read(sandbox->spec->warmth->link, &call, 1);
	sandbox->warm.is_called = got > 0;
	sandbox->warm.is_dismissed = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
}

void signals_tick(struct sandbox *sandbox, struct loop *loop)
{
	if (!loop_is_due(loop, sandbox->signals.kill_at))
		return;
	if (!sandbox->signals.stop_reason)
		sandbox->context.result.exit_code = 0;
	context_conclude(&sandbox->context,
			 sandbox->signals.stop_reason ? OUTCOME_STOPPED : OUTCOME_OK,
			 sandbox->signals.stop_reason);
}

void signals_watch(struct sandbox *sandbox, struct loop *loop)
{
	/* While a question is open, what is typed at the terminal is its answer. */
	if (sandbox->spec->is_attached && sandbox->context.phase == PHASE_RUNNING &&
	    !(sandbox->admission.approvals.prompted && isatty(STDIN_FILENO)))
		loop_watch(loop, (struct watcher){ STDIN_FILENO, POLLIN, read_lifeline, sandbox });
	if (sandbox->warm.is_listening)
		loop_watch(loop, (struct watcher){ sandbox->spec->warmth->link, POLLIN,
						   read_warm_link, sandbox });
	loop_watch(loop, (struct watcher){ sandbox->signals.fd, POLLIN, read_signals, sandbox });
}
