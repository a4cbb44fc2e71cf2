#include "base/interrupt.h"

#include <stdbool.h>
#include <sys/prctl.h>
#include <unistd.h>

static volatile sig_atomic_t noted;
static bool was_typed;

sigset_t signal_set(const int *numbers)
{
	sigset_t set;
	sigemptyset(&set);
	for (; *numbers; numbers++)
		sigaddset(&set, *numbers);
	return set;
}

sigset_t signals_not_ignored(sigset_t set)
{
	struct sigaction action;
	for (int number = 1; number < NSIG; number++)
		if (sigismember(&set, number) == 1 && sigaction(number, NULL, &action) == 0 &&
		    action.sa_handler == SIG_IGN)
			sigdelset(&set, number);
	return set;
}

void interrupt_note(int number)
{
	if (number == SIGINT || number == SIGQUIT)
		noted = number;
}

void interrupt_note_typed(int number)
{
	interrupt_note(number);
	was_typed = true;
}

void interrupt_settle(int number)
{
	if (noted != number)
		noted = 0;
}

/* One that came during clean-up is still blocked, and nothing has dealt with it. */
static int unread_interrupt(void)
{
	sigset_t pending;
	struct sigaction action;
	return sigpending(&pending) == 0 && sigismember(&pending, SIGINT) &&
			       sigaction(SIGINT, NULL, &action) == 0 && action.sa_handler != SIG_IGN
		       ? SIGINT
		       : 0;
}

void interrupt_raise(int exit_status)
{
	int number = noted && exit_status ? noted : unread_interrupt();
	if (!number)
		return;
	/* SIGQUIT would write this process's memory to a core file. */
	prctl(PR_SET_DUMPABLE, 0);
	sigset_t set = SIGNAL_SET(number);
	(void)signal(number, SIG_DFL);
	kill(was_typed ? 0 : getpid(), number);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
}
