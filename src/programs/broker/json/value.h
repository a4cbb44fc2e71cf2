/*
 * JSON from inside and from upstream, read in place. A value is a mark in the text, and the marks
 * of what it holds follow its own. Nothing is decoded until it is asked for, but for keys.
 */
#pragma once

#include "base/error.h"
#include "base/json.h"

enum value_kind {
	VALUE_NULL,
	VALUE_FALSE,
	VALUE_TRUE,
	VALUE_NUMBER,
	VALUE_STRING,
	VALUE_LIST,
	VALUE_OBJECT
};

struct value {
	char *key; /* decoded, or "" outside an object. Room for a string's own text follows it. */
	const uint8_t *source;
	uint32_t key_len, source_len;
	uint32_t span; /* this mark and those of all that it holds */
	enum value_kind kind;
};

/* Owns the marks. The text must outlive it. */
struct marks {
	struct value *root;
	char *decoded;
};
void marks_free(struct marks *marks);
#define auto_marks AUTO(marks_free)

/* Is offered each item of each list in the root object, as soon as the item has been read. */
struct item_taker {
	/* Returns whether it has dealt with the item, which is then left out of its list. */
	bool (*take)(void *argument, const char *list_key, const struct value *item);
	void *argument;
};

/* reader.c. Each returns the root, or NULL. Half a surrogate pair is read as U+FFFD. */
/* Takes only JSON in UTF-8, with no repeated key and of bounded size. taker may be NULL. */
const struct value *body_read(struct marks *marks, struct slice body,
			      const struct item_taker *taker, struct error *err);
/* Takes any key, number and bytes, so that nothing which a model writes can hide the usage. */
const struct value *reply_read(struct marks *marks, struct slice reply);

/* string.c */
struct string_traits {
	bool is_unusual; /* it may hold a NUL, or more than ASCII */
	bool has_half;   /* of a surrogate pair */
};
/* From after the opening quote. Returns the closing one, or else the first fault, or the end. */
const uint8_t *string_find_end(const uint8_t *at, const uint8_t *end, bool checks_utf8,
			       struct string_traits *traits);
/* Of what stands between a valid string's quotes. It never grows, and gets a NUL at its end. */
size_t string_decode(struct slice source, char *out);

/* value.c. NULL stands for a missing value, which is of no kind and holds nothing. */
static inline bool value_is(const struct value *value, enum value_kind kind)
{
	return value && value->kind == kind;
}

#define value_each(inner, outer, kind) \
	for (const struct value *(inner) = value_is(outer, kind) ? (outer) + 1 : NULL; \
	     (inner) && (inner) < (outer) + (outer)->span; (inner) += (inner)->span)
#define each_item(item, list) value_each(item, list, VALUE_LIST)
#define each_member(member, object) value_each(member, object, VALUE_OBJECT)

const struct value *value_member(const struct value *object, const char *key);
const struct value *value_item(const struct value *list, size_t index);
size_t value_item_count(const struct value *list);
/* A string up to its first NUL, or "". */
const char *value_text(const struct value *value);
/* NULL unless it is a string without a NUL. */
const char *value_whole_text(const struct value *value);
double value_number(const struct value *value); /* 0 unless it is one */
/* Every number becomes a real, or null if it is too large. Of a repeated key, the last counts. */
json_t *value_to_json(const struct value *value);
