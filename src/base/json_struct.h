/*
 * Copies a struct to and from a JSON object, for messages between cordon's own processes. A key is
 * its member's name, so the compiler catches a misspelt one. NULL text is left out.
 */
#pragma once

#include "base/json.h"

struct member {
	const char *key; /* NULL ends a table */
	size_t offset;
	enum {
		MEMBER_TEXT,
		MEMBER_TEXTS,
		MEMBER_FLAG,
		MEMBER_UNSIGNED /* or an enum */
	} type;
};

/* clang-format off */
#define MEMBER(owner, name) { #name, offsetof(struct owner, name), \
	_Generic(((struct owner *)NULL)->name, const char *: MEMBER_TEXT, \
		 string_list: MEMBER_TEXTS, bool: MEMBER_FLAG, unsigned: MEMBER_UNSIGNED) }
/* clang-format on */

json_t *json_from_struct(const struct member *members, const void *from);
/* A member whose key is missing, or has another type, becomes zero. */
void json_to_struct(struct arena *arena, const struct member *members, const json_t *from,
		    void *to);
