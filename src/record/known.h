/* Values to find in text, at a cost that hardly grows with their number. */
#pragma once

#include <stdint.h>

#include "base/arena.h"

struct known_values {
	/* No value is copied. One that has been wiped is empty, and keeps its place. */
	string_list sorted;
	uint64_t starts[16]; /* a filter of their first two bytes */
};

/* Each has two bytes or more. A copy of the struct from before stays as it was. */
void known_add(struct arena *arena, struct known_values *known, const string_list *values);
/* Whether any is in the bytes. With marks, which has len entries, it sets those of each match. */
bool known_search(const struct known_values *known, const char *bytes, size_t len, bool *marks);
