/* The end of what a runtime has printed, which is often all that says why it failed. */
#pragma once

#include "base/buf.h"

struct last_words {
	int fd; /* -1 once it has ended */
	struct buf tail;
	bool is_final;
};

/* Reads once, so call it when fd is readable. */
void last_words_hear(struct last_words *words);
/* Waits a moment for the rest, and gives it all as one line. */
const char *last_words_line(struct last_words *words);
void last_words_close(struct last_words *words);
