#include "sandbox/signals.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "base/interrupt.h"
#include "base/units.h"

int sandbox_catch_signals(struct sandbox *sandbox, struct error *err)
{
	const int caught[] = { SIGINT,  SIGTERM,  SIGHUP,  SIGQUIT, SIGUSR1,
			       SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT, STOP_SIGNAL };
	sigset_t set;
	sigemptyset(&set);
	array_each(number, caught) {
		/* One that nohup or a shell's & has us ignore stays ignored. */
		struct sigaction action;
		if (sigaction(*number, NULL, &action) < 0 || action.sa_handler != SIG_IGN ||
		    *number == STOP_SIGNAL)
			sigaddset(&set, *number);
	}
	sandbox->signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	sigaddset(&set, SIGTTIN);
	sigaddset(&set, SIGTTOU);
	sigaddset(&set, SIGPIPE);
	if (sandbox->signals < 0 || sigprocmask(SIG_BLOCK, &set, NULL) < 0)
		return fail_errno(err, "cannot catch signals");
	return 0;
}

int sandbox_next_signal(const struct sandbox *sandbox)
{
	struct signalfd_siginfo info;
	int number =
		read(sandbox->signals, &info, sizeof info) == sizeof info ? (int)info.ssi_signo : 0;
	interrupt_note(number);
	return number;
}

bool sandbox_is_asked_to_end(const struct sandbox *sandbox)
{
	for (int number; (number = sandbox_next_signal(sandbox));)
		if (number == SIGINT || number == SIGTERM || number == SIGHUP ||
		    number == STOP_SIGNAL)
			return true;
	return false;
}

/* A slow reader gets all the output, but one that has stopped cannot outlast the deadline. */
void sandbox_drain_output(struct sandbox *sandbox)
{
	struct pollfd events[] = { { relay_event_fd(sandbox->relay), POLLIN, 0 },
				   { sandbox->signals, POLLIN, 0 } };
	int64_t soon = steady_clock_ms() + END_GRACE_MS;
	bool hurried = !sandbox->launched ||
		       (sandbox->concluded && sandbox->result.outcome == OUTCOME_STOPPED);
	int64_t end = hurried || sandbox->deadline < soon ? soon : sandbox->deadline;
	while (!relay_poll(sandbox->relay).drained) {
		int64_t left = end - steady_clock_ms();
		if (left <= 0) {
			sandbox_hit_limit(sandbox, "timeout");
			return;
		}
		poll(events, ARRAY_LEN(events), left > INT_MAX ? INT_MAX : (int)left);
		if (sandbox_is_asked_to_end(sandbox)) {
			sandbox_conclude(sandbox, OUTCOME_STOPPED,
					 "the run was ended before its output was read");
			return;
		}
	}
}
