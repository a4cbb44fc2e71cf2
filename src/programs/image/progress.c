#include "programs/image/progress.h"

#include <stdio.h>

#include "base/text.h"
#include "base/units.h"

enum {
	TERMINAL_PERIOD_MS = 250,
	LOG_PERIOD_MS = 3000
};

void progress_show(struct progress *progress, uint64_t done)
{
	auto_buf struct buf line = { 0 };
	int64_t now = steady_clock_ms();
	if (now < progress->due)
		return;
	bool is_first = !progress->due, at_terminal = isatty(STDERR_FILENO);
	progress->due = now + (at_terminal ? TERMINAL_PERIOD_MS : LOG_PERIOD_MS);
	if (is_first)
		return;
	buf_printf(&line, "%s: %llu", progress->doing, done / MIB);
	if (progress->total)
		buf_printf(&line, " of %llu", progress->total / MIB);
	progress->is_drawn = at_terminal;
	if (at_terminal)
		fprintf(stderr, "\rcordon: %s MiB\033[K", line.data);
	else
		say("%s MiB", line.data);
}

void progress_end(struct progress *progress)
{
	if (progress->is_drawn)
		fputs("\r\033[K", stderr);
	progress->is_drawn = false;
}
