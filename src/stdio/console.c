#include "stdio/console.h"

#include <poll.h>
#include <sys/ioctl.h>

#include "base/file.h"
#include "base/text.h"

static bool in_background(void)
{
	pid_t foreground = tcgetpgrp(STDIN_FILENO);
	return foreground > 0 && foreground != getpgrp();
}

static int first_terminal(const struct console *console)
{
	return __builtin_ctz(console->terminal_fds);
}

void console_inspect(struct console *console, bool captured)
{
	*console = (struct console){ 0 };
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO && !captured; fd++)
		console->terminal_fds |= (uint32_t)isatty(fd) << fd;
	/* In a pipeline the keyboard may be another program's, such as a pager's. */
	console->interactive = console->terminal_fds & 1 << STDOUT_FILENO && isatty(STDIN_FILENO) &&
			       !in_background();
	console->terminal_fds |= console->interactive;
	if (console->terminal_fds)
		tcgetattr(first_terminal(console), &console->saved);
}

bool console_size(const struct console *console, uint32_t *rows, uint32_t *columns)
{
	struct winsize size;
	if (!console->terminal_fds || ioctl(first_terminal(console), TIOCGWINSZ, &size) < 0)
		return false;
	*rows = size.ws_row;
	*columns = size.ws_col;
	return true;
}

void console_describe(const struct console *console, struct spawn *spawn)
{
	spawn->terminal_fds = console->terminal_fds;
	spawn->modes = console->saved;
	/* Unless it is raw, the outer terminal adds the carriage returns itself. */
	if (!console->interactive)
		spawn->modes.c_oflag &= ~(tcflag_t)OPOST;
	console_size(console, &spawn->rows, &spawn->columns);
}

void console_take(struct console *console)
{
	struct termios raw = console->saved;
	cfmakeraw(&raw);
	if (console->interactive && !in_background())
		console->raw = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
}

void console_restore(struct console *console)
{
	/* The terminal's answers to the workload's queries must not land in the operator's shell.
	 */
	if (console->raw) {
		tcflush(STDIN_FILENO, TCIFLUSH);
		tcsetattr(STDIN_FILENO, TCSANOW, &console->saved);
	}
	console->raw = false;
}

void console_say(const struct console *console, const char *text, bool rings)
{
	auto_buf struct buf line = { 0 };
	bool is_terminal = isatty(STDERR_FILENO);
	buf_printf(&line, "%s%scordon: ", rings && is_terminal ? "\a" : "",
		   console->raw ? "\r\n" : "");
	text_add_escaped(&line, text, strlen(text));
	buf_add_text(&line, console->raw ? "\r\n" : "\n");
	/* A terminal that is held with Ctrl-S must not hold the supervisor. */
	auto_close int fd = is_terminal ? open(fd_path(STDERR_FILENO).text,
					       O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
					: -1;
	struct pollfd ready = { fd < 0 ? STDERR_FILENO : fd, POLLOUT, 0 };
	if (poll(&ready, 1, 0) == 1 && write(ready.fd, line.data, line.len) < 0)
		return;
}
