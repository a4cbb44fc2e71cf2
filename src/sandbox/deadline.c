#include "sandbox/deadline.h"

#include <signal.h>

#include "base/units.h"
#include "sandbox/sandbox.h"

enum {
	WAKE_PERIOD_MS = 1000,
	OVERDUE_MS = 1000,
	INTERRUPT_PERIOD_MS = 50,
	INTERRUPT_SIGNAL = SIGURG /* which is otherwise ignored */
};

static struct timespec timespec_of(int64_t ms)
{
	return (struct timespec){ ms / 1000, ms % 1000 * 1000000 };
}

static int add_alarm(struct alarms *alarms, int number, int64_t first_at, int64_t period_ms)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = number };
	struct itimerspec when = { timespec_of(period_ms), timespec_of(first_at) };
	if (timer_create(CLOCK_BOOTTIME, &event, &alarms->timers[alarms->count]) < 0)
		return -1;
	return timer_settime(alarms->timers[alarms->count++], TIMER_ABSTIME, &when, NULL);
}

static void do_nothing(int number)
{
}

/* The sender of a socket decides how long its last close waits, and only a signal cuts that short.
 */
static int interrupt_when_overdue(struct sandbox *sandbox)
{
	struct sigaction action = { .sa_handler = do_nothing, .sa_flags = SA_RESTART };
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, INTERRUPT_SIGNAL);
	if (sigaction(INTERRUPT_SIGNAL, &action, NULL) < 0 ||
	    sigprocmask(SIG_UNBLOCK, &set, NULL) < 0)
		return -1;
	return add_alarm(&sandbox->alarms, INTERRUPT_SIGNAL, sandbox->deadline + OVERDUE_MS,
			 INTERRUPT_PERIOD_MS);
}

int deadline_start(struct sandbox *sandbox, struct error *err)
{
	const struct policy *policy = sandbox->spec->policy;
	const struct mount *expiring = policy_first_expiry(policy);
	int64_t span = (int64_t)policy->limits.timeout.value;
	sandbox->deadline_limit = "timeout";
	if (expiring && expiring->grant.until - wall_clock_ms() < span) {
		span = expiring->grant.until - wall_clock_ms();
		sandbox->deadline_limit = "until";
	}
	sandbox->started_at = steady_clock_ms();
	sandbox->deadline = sandbox->started_at + span;
	/*
	 * SIGCONT reaches even a stopped supervisor, or one whose machine has slept. Behind
	 * cordon-bridge, no descriptor that arrives is the sandbox's own.
	 */
	if (add_alarm(&sandbox->alarms, SIGCONT, sandbox->deadline, WAKE_PERIOD_MS) < 0 ||
	    (!sandbox->boundary.is_bridged && interrupt_when_overdue(sandbox) < 0))
		return fail_errno(err, "cannot set a timer for limits.timeout");
	return 0;
}

static void keep_first(struct alarms *alarms, size_t count)
{
	while (alarms->count > count)
		timer_delete(alarms->timers[--alarms->count]);
}

void deadline_stop_interrupting(struct alarms *alarms)
{
	keep_first(alarms, 1);
}

void deadline_close(struct alarms *alarms)
{
	keep_first(alarms, 0);
}
