/* Another program's options, read as getopt_long would: bundled, shortened, with values. */
#pragma once

#include "rules/words.h"

struct flag {
	const char *name;  /* its first spelling in the spec; "?" when the spec lacks it */
	struct word value; /* text is NULL without one */
};

struct arguments {
	VEC(struct flag) flags;
	word_list operands;
};

enum option_order {
	OPTIONS_ANYWHERE,
	OPTIONS_FIRST, /* the first operand ends them */
};

/*
 * Reads the words after the first. A spec is like "s|signal= v|verbose i|replace?", where = takes a
 * value and ? takes one only if it is attached. A spelling that starts with @ is only a label.
 */
struct arguments read_options(struct arena *arena, const word_list *words, const char *spec,
			      enum option_order order);
/* The last flag that has one of the names, or NULL. */
const struct flag *flag_among(const struct arguments *arguments, const char *names);
