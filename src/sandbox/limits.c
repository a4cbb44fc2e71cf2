/* The limits that the supervisor itself enforces: the deadline, and those that it has to poll. */
#include <signal.h>

#include "base/interrupt.h"
#include "base/text.h"
#include "base/units.h"
#include "sandbox/sandbox.h"
#include "sandbox/watchdog.h"

enum {
	LONGEST_WARNING_MS = 60000,
	WAKE_PERIOD_MS = 1000,
	OVERDUE_MS = 1000,
	INTERRUPT_PERIOD_MS = 50,
	INTERRUPT_SIGNAL = SIGURG /* which is otherwise ignored */
};

static int add_alarm(struct timers *timers, int number, int64_t first_at, int64_t period_ms)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = number };
	struct itimerspec when = { timespec_of(period_ms), timespec_of(first_at) };
	if (timer_create(CLOCK_BOOTTIME, &event, &timers->alarms[timers->alarm_count]) < 0)
		return -1;
	return timer_settime(timers->alarms[timers->alarm_count++], TIMER_ABSTIME, &when, NULL);
}

void limits_keep_alarms(struct timers *timers, size_t count)
{
	while (timers->alarm_count > count)
		timer_delete(timers->alarms[--timers->alarm_count]);
}

static void do_nothing(int number)
{
}

/* The sender of a socket decides how long its last close waits, and only a signal cuts that short.
 */
static int interrupt_when_overdue(struct timers *timers)
{
	struct sigaction action = { .sa_handler = do_nothing, .sa_flags = SA_RESTART };
	sigset_t set = SIGNAL_SET(INTERRUPT_SIGNAL);
	if (sigaction(INTERRUPT_SIGNAL, &action, NULL) < 0 ||
	    sigprocmask(SIG_UNBLOCK, &set, NULL) < 0)
		return -1;
	return add_alarm(timers, INTERRUPT_SIGNAL, timers->deadline + OVERDUE_MS,
			 INTERRUPT_PERIOD_MS);
}

int limits_start(struct sandbox *sandbox, struct error *err)
{
	struct timers *timers = &sandbox->timers;
	const struct policy *policy = sandbox->context.policy;
	const struct mount *expiring = policy_first_expiry(policy);
	int64_t span = (int64_t)policy->limits.timeout.value;
	timers->deadline_limit = "timeout";
	if (expiring && expiring->grant.until - wall_clock_ms() < span) {
		span = expiring->grant.until - wall_clock_ms();
		timers->deadline_limit = "until";
	}
	timers->started_at = steady_clock_ms();
	timers->deadline = timers->started_at + span;
	if (isatty(STDERR_FILENO))
		timers->warn_at = timers->deadline - MIN(span / 5, LONGEST_WARNING_MS);
	if (sandbox->boundary.needs_watchdog)
		timers->poll_at = timers->started_at + WATCHDOG_PERIOD_MS;
	/*
	 * SIGCONT reaches even a stopped supervisor, or one whose machine has slept. Behind
	 * cordon-bridge, no descriptor that arrives is the sandbox's own.
	 */
	if (add_alarm(timers, SIGCONT, timers->deadline, WAKE_PERIOD_MS) < 0 ||
	    (!sandbox->boundary.is_bridged && interrupt_when_overdue(timers) < 0))
		return fail_errno(err, "cannot set a timer for limits.timeout");
	return 0;
}

static void warn_of_deadline(const struct sandbox *sandbox, int64_t now)
{
	auto_buf struct buf line = { 0 };
	buf_printf(&line, "%s left before the run is ended (%s)",
		   format_duration((uint64_t)(sandbox->timers.deadline - now + 999) / 1000 * 1000)
			   .text,
		   text_equal(sandbox->timers.deadline_limit, "timeout") ? "limits.timeout"
									 : "a grant's until");
	console_say(&sandbox->streams.console, line.data, false);
}

static void poll_usage(struct sandbox *sandbox)
{
	const struct boundary *boundary = &sandbox->boundary;
	auto_close int inner = boundary->inner.pid ? open_root_of(boundary->inner.pid) : -1;
	if (watchdog_over_limit(inner < 0 ? sandbox->workspace.inside.root : inner,
				boundary->memory_limit))
		context_hit_limit(&sandbox->context, "memory");
}

void limits_tick(struct sandbox *sandbox, struct loop *loop)
{
	struct context *context = &sandbox->context;
	struct timers *timers = &sandbox->timers;
	if (loop_is_due(loop, timers->deadline))
		context_hit_limit(context, timers->deadline_limit);
	if (loop_is_due(loop, timers->warn_at) && !context_is_concluded(context)) {
		warn_of_deadline(sandbox, loop->now);
		timers->warn_at = 0;
	}
	if (context->processes && loop_is_due(loop, timers->poll_at)) {
		poll_usage(sandbox);
		timers->poll_at = steady_clock_ms() + WATCHDOG_PERIOD_MS;
	}
}

static void check_memory(void *user, short events)
{
	struct sandbox *sandbox = user;
	if (boundary_ran_out_of_memory(&sandbox->boundary))
		context_hit_limit(&sandbox->context, "memory");
}

void limits_watch(struct sandbox *sandbox, struct loop *loop)
{
	const struct context *context = &sandbox->context;
	if (context->phase == PHASE_LAUNCHING || context->phase >= PHASE_ENDING)
		return;
	loop_watch(loop, (struct watcher){ sandbox->boundary.cgroups.oom_event, POLLIN,
					   check_memory, sandbox });
	if (context->processes && sandbox->timers.poll_at)
		loop_wake_at(loop, sandbox->timers.poll_at);
}
