/* Exact amounts, such as money. Nothing here is rounded. */
#pragma once

#include "base/units.h"

struct decimal {
	unsigned __int128 billionths;
};

/* With these, 2^38 of the largest amount still add up without overflow. */
enum {
	DECIMAL_MAX_DIGITS = 18,
	DECIMAL_MAX_PLACES = 9
};

/* Takes only spellings that every program reads alike: 0, 20, 19.99. */
int decimal_parse(const char *text, struct decimal *out, struct error *err);
struct short_text decimal_format(struct decimal value);
int decimal_compare(struct decimal left, struct decimal right);
/* These stop at the largest value, and at zero. */
struct decimal decimal_add(struct decimal left, struct decimal right);
struct decimal decimal_subtract(struct decimal left, struct decimal right);
