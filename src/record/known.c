#include "record/known.h"

#include <string.h>

static unsigned start_of(const char *bytes)
{
	return ((uint8_t)bytes[0] * 37U + (uint8_t)bytes[1]) % 1024;
}

static void add_all(struct arena *arena, struct known_values *known, const string_list *values)
{
	vec_each(value, values) {
		if (!**value)
			continue;
		known->starts[start_of(*value) / 64] |= 1ULL << start_of(*value) % 64;
		vec_push(arena, &known->sorted, *value);
	}
}

void known_add(struct arena *arena, struct known_values *known, const string_list *values)
{
	struct known_values wider = { 0 };
	add_all(arena, &wider, &known->sorted);
	add_all(arena, &wider, values);
	vec_sort(&wider.sorted, compare_strings);
	*known = wider;
}

static size_t shared_len(const char *value, const char *bytes, size_t len)
{
	size_t same = 0;
	while (same < len && value[same] && value[same] == bytes[same])
		same++;
	return same;
}

/* The last value that does not sort after the bytes, or NULL. */
static const char *last_up_to(const string_list *sorted, const char *bytes, size_t len)
{
	const char *found = NULL;
	for (size_t low = 0, high = sorted->len; low < high;) {
		size_t middle = low + (high - low) / 2, probe = middle;
		while (probe + 1 < high && !*sorted->at[probe])
			probe++;
		const char *value = sorted->at[probe];
		size_t same = shared_len(value, bytes, len);
		if (*value &&
		    (!value[same] || (same < len && (uint8_t)value[same] < (uint8_t)bytes[same]))) {
			found = value;
			low = probe + 1;
		} else {
			high = middle;
		}
	}
	return found;
}

/* A value that the bytes start with is also a start of each value that sorts between the two. */
static size_t longest_at(const string_list *sorted, const char *bytes, size_t len)
{
	for (const char *value; len && (value = last_up_to(sorted, bytes, len));) {
		len = shared_len(value, bytes, len);
		if (!value[len])
			return len;
	}
	return 0;
}

bool known_search(const struct known_values *known, const char *bytes, size_t len, bool *marks)
{
	bool is_found = false;
	for (size_t at = 0; known->sorted.len && at + 1 < len; at++) {
		unsigned start = start_of(bytes + at);
		if (!(known->starts[start / 64] >> start % 64 & 1))
			continue;
		size_t found = longest_at(&known->sorted, bytes + at, len - at);
		if (found && !marks)
			return true;
		if (found)
			memset(marks + at, true, found);
		is_found |= found > 0;
	}
	return is_found;
}
