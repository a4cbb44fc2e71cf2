/* Text from users or from the sandbox, made safe to show. */
#pragma once

#include <string.h>

#include "base/arena.h"
#include "base/buf.h"

static inline bool text_equal(const char *left, const char *right)
{
	return strcmp(left, right) == 0;
}

static inline bool text_starts(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends(const char *text, const char *suffix);
bool text_only(const char *text, const char *allowed); /* false for empty text */
#define DIGITS "0123456789"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define ALPHANUMERIC DIGITS LOWER_CASE UPPER_CASE

/* The length of the UTF-8 character at bytes, or 0 if there is no valid one. */
size_t utf8_decode(const char *bytes, size_t len, uint32_t *code_point);
/* Appends the bytes with U+FFFD for what is not UTF-8. Returns whether they were all valid. */
bool text_add_as_utf8(struct buf *out, const char *bytes, size_t len);
/* Appends the bytes with control, invisible and invalid characters spelt out. */
void text_add_escaped(struct buf *out, const char *bytes, size_t len);
/* The word as a shell would need it typed. */
const char *text_shell_word(struct arena *arena, const char *word);
const char *text_shell_line(struct arena *arena, string_list words);
/* "a, b and c", or `otherwise` for an empty list. */
const char *text_list(struct arena *arena, const string_list *texts, const char *otherwise);

/* Finds the candidate that a misspelt word most likely meant. */
struct spelling {
	const char *word, *nearest;
	size_t distance;
};
void spelling_consider(struct spelling *spelling, const char *candidate);

/* One line of cordon's own words on stderr, escaped. */
void say(const char *format, ...) PRINTF_LIKE(1, 2);
/* One escaped line of a report on stdout. */
void print_line(const char *format, ...) PRINTF_LIKE(1, 2);
