#include "programs/init/terminal.h"

#include <sys/ioctl.h>

#include "base/file.h"
#include "wire/sync.h"
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

enum {
	MOST_DRAINS = 256,
	NO_KEY = 0xff /* no UTF-8 has it; gVisor would take the usual 0 for Ctrl-Space */
};

void terminal_init(struct terminal *terminal)
{
	terminal->master = terminal->slave = -1;
	terminal->input.from = terminal->output.from = -1;
}

int terminal_open(struct terminal *terminal, const struct spawn *spawn, int stdio[3])
{
	int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
	terminal->master = open("/dev/ptmx", flags | O_NONBLOCK);
	if (terminal->master < 0 || unlockpt(terminal->master) < 0)
		return -1;
	terminal->slave = ioctl(terminal->master, TIOCGPTPEER, flags);
	/* gVisor lacks that call. */
	if (terminal->slave < 0 && ptsname(terminal->master))
		terminal->slave = open(ptsname(terminal->master), flags);
	if (terminal->slave < 0 || tcsetattr(terminal->slave, TCSANOW, &spawn->modes) < 0)
		return -1;
	terminal->input.feeds_gvisor = kernel_is_gvisor();
	terminal_resize(terminal, spawn->rows, spawn->columns);

	for (int fd = 0; fd < 3; fd++) {
		if (!(spawn->terminal_fds >> fd & 1))
			continue;
		struct flow *flow = fd == STDIN_FILENO ? &terminal->input : &terminal->output;
		if (flow->from >= 0) {
			close(stdio[fd]);
		} else {
			flow->from = fd == STDIN_FILENO ? stdio[fd] : terminal->master;
			flow->to = fd == STDIN_FILENO ? terminal->master : stdio[fd];
			set_nonblocking(stdio[fd]);
		}
		stdio[fd] = fcntl(terminal->slave, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
		if (stdio[fd] < 0)
			return -1;
	}
	/* With a session leader above it, the command is no orphan, so Ctrl-Z can stop it. */
	return spawn->terminal_fds & 1 ? ioctl(terminal->slave, TIOCSCTTY, 0) : 0;
}

void terminal_resize(const struct terminal *terminal, uint32_t rows, uint32_t columns)
{
	struct winsize size = { .ws_row = (unsigned short)rows, .ws_col = (unsigned short)columns };
	ioctl(terminal->master, TIOCSWINSZ, &size);
	/* gVisor changes the size, but sends no SIGWINCH. */
	pid_t group = tcgetpgrp(terminal->slave);
	if (group > 0)
		kill(-group, SIGWINCH);
}

struct pollfd flow_interest(const struct flow *flow)
{
	if (flow->start < flow->end)
		return (struct pollfd){ flow->to, POLLOUT, 0 };
	return (struct pollfd){ flow->from, POLLIN, 0 };
}

/*
 * gVisor sends a signal for Ctrl-C, Ctrl-Z and Ctrl-\ in raw mode too, so such a key is set aside
 * there. That is done only before it is passed on, since afterwards the program may change modes.
 */
static void honour_raw_mode(struct flow *flow)
{
	static const int places[ARRAY_LEN(flow->signal_keys)] = { VINTR, VSUSP, VQUIT };
	struct termios modes;
	bool has_changed = false;
	if (tcgetattr(flow->to, &modes) < 0)
		return;
	for (size_t i = 0; i < ARRAY_LEN(places); i++) {
		cc_t *key = &modes.c_cc[places[i]], before = *key;
		if (modes.c_lflag & ISIG && *key == NO_KEY && flow->signal_keys[i]) {
			*key = flow->signal_keys[i];
		} else if (!(modes.c_lflag & ISIG) && *key != NO_KEY &&
			   memchr(flow->bytes + flow->start, *key, flow->end - flow->start)) {
			flow->signal_keys[i] = *key;
			*key = NO_KEY;
		}
		has_changed |= *key != before;
	}
	if (has_changed)
		tcsetattr(flow->to, TCSANOW, &modes);
}

void flow_advance(struct flow *flow)
{
	if (flow->start == flow->end) {
		ssize_t got = read(flow->from, flow->bytes, sizeof flow->bytes);
		if (got == 0 || (got < 0 && errno != EAGAIN))
			flow->from = -1;
		if (got <= 0)
			return;
		flow->start = 0;
		flow->end = (size_t)got;
	}
	if (flow->feeds_gvisor)
		honour_raw_mode(flow);
	ssize_t sent = write(flow->to, flow->bytes + flow->start, flow->end - flow->start);
	if (sent >= 0)
		flow->start += (size_t)sent;
	else if (errno != EAGAIN)
		flow->start = flow->end;
}

void terminal_drain(struct terminal *terminal)
{
	close_fd(&terminal->slave);
	/* A process in the background may write on for ever. */
	int rounds = MOST_DRAINS;
	for (struct pollfd next; rounds-- && (next = flow_interest(&terminal->output)).fd >= 0;) {
		if (poll(&next, 1, next.events == POLLIN ? 100 : -1) <= 0)
			return;
		flow_advance(&terminal->output);
	}
}

bool is_stop_of(pid_t process, pid_t waited, int status)
{
	return WIFSTOPPED(status) && process > 0 &&
	       (waited == process || tgkill(process, waited, 0) == 0);
}
