/* The end of what a runtime has printed, which is often all that says why it failed. */
#pragma once

#include "base/buf.h"

struct stderr_tail {
	int fd; /* -1 once it has ended */
	struct buf tail;
	bool is_final;
};

/* Reads once, so call it when fd is readable. */
void stderr_tail_read(struct stderr_tail *words);
/* Waits a moment for the rest, and gives it all as one line. */
const char *stderr_tail_line(struct stderr_tail *words);
void stderr_tail_close(struct stderr_tail *words);
