/* The operator's terminal. The workload never gets it, only a private one with the same modes. */
#pragma once

#include "wire/message.h"

struct console {
	uint32_t terminal_fds; /* as in struct spawn */
	bool interactive;      /* the keyboard goes to the workload */
	bool raw;
	struct termios saved;
};

/* With captured output there is no terminal inside. */
void console_inspect(struct console *console, bool captured);
void console_describe(const struct console *console, struct spawn *spawn);
bool console_size(const struct console *console, uint32_t *rows, uint32_t *columns);
/* Hands the keyboard over, if the run is interactive and in the foreground. */
void console_take(struct console *console);
void console_restore(struct console *console);
/* A short line on stderr while the sandbox runs. It is dropped sooner than waited for. */
void console_say(const struct console *console, const char *text, bool rings);
