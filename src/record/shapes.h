/* Finds secrets by their shape alone. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum text_kind {
	/* What a program printed. The record may be the only copy, so a value must look secret. */
	TEXT_OUTPUT,
	/* A command or a setting, where a name such as --password is evidence enough. */
	TEXT_COMMAND
};

/* text is followed by a NUL. Sets is_secret[i] for each byte of a secret, in linear time. */
void shapes_mark(const char *text, size_t len, enum text_kind kind, bool *is_secret);
/* Whether `value` is a secret as the word after `option` in a command. */
bool option_takes_secret(const char *option, const char *value);

/* For text that comes a line at a time, in which a private key spans many. */
enum key_state {
	KEY_OUTSIDE,
	KEY_AFTER_HEADER,
	KEY_AFTER_FULL_LINE
};
/* Returns whether the line is part of the body of a key that began on an earlier one. */
bool key_continues(enum key_state *state, const char *line);
