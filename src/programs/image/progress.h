/* Tells a person on stderr how far long work has come. Short work says nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
	const char *doing;
	uint64_t total; /* bytes, or 0 if that is not known */
	int64_t due;
	bool is_drawn;
};

void progress_show(struct progress *progress, uint64_t done);
void progress_end(struct progress *progress);
