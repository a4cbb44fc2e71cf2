/*
 * One pass over a JSON text, by RFC 8259 and nothing more. Nearly all of a request is in strings,
 * which libraries copy and decode, and this only checks. The fuzzer holds it against Jansson.
 */
#include <math.h>
#include <sodium.h>

#include "base/text.h"
#include "base/units.h"
#include "programs/broker/json/value.h"

#define NOT_JSON "is not JSON"
#define TOO_LARGE "is too large a tree"
#define LARGEST_TREE (256 * MIB)
enum {
	DEEPEST = 2048,
	FIRST_MARKS = 256,
	FEW_MEMBERS = 12,
	/* About what each takes in a tree, which is tens of times its text. */
	OBJECT_SIZE = 256,
	LIST_SIZE = 128,
	SCALAR_SIZE = 64,
	SURELY_FINITE_DIGITS = 300
};

struct reader {
	const uint8_t *at, *end;
	struct value *values;
	size_t count, capacity;
	char *room; /* for the next decoded text. No part of the text needs more than its length. */
	uint64_t allowance;
	const struct item_taker *taker;
	bool is_strict, has_half;
	const uint8_t *replaced_key; /* the end of the first with U+FFFD */
	const char *fault;
};

/* Each function that reads returns whether to go on. */

static bool stop(struct reader *reader, const char *fault)
{
	reader->fault = fault;
	return false;
}

static bool is_at(const struct reader *reader, uint8_t byte)
{
	return reader->at < reader->end && *reader->at == byte;
}

static bool take(struct reader *reader, uint8_t byte)
{
	bool is_there = is_at(reader, byte);
	reader->at += is_there;
	return is_there;
}

static void skip_space(struct reader *reader)
{
	const uint8_t *at = reader->at;
	while (at < reader->end && (*at == ' ' || *at == '\n' || *at == '\t' || *at == '\r'))
		at++;
	reader->at = at;
}

/* From its opening quote. */
static bool read_string(struct reader *reader, struct string_traits *traits)
{
	reader->at = string_find_end(reader->at + 1, reader->end, reader->is_strict, traits);
	reader->has_half |= traits->has_half;
	return take(reader, '"') || stop(reader, NOT_JSON);
}

static bool take_digits(struct reader *reader)
{
	const uint8_t *start = reader->at;
	while (reader->at < reader->end && *reader->at >= '0' && *reader->at <= '9')
		reader->at++;
	return reader->at > start;
}

static bool read_number(struct reader *reader, struct value *number)
{
	take(reader, '-');
	if (!(take(reader, '0') || take_digits(reader)) ||
	    (take(reader, '.') && !take_digits(reader)))
		return stop(reader, NOT_JSON);
	bool has_exponent = take(reader, 'e') || take(reader, 'E');
	if (has_exponent && !take(reader, '+'))
		take(reader, '-');
	if ((has_exponent && !take_digits(reader)) || reader->at == reader->end)
		return stop(reader, NOT_JSON);
	number->source_len = (uint32_t)(reader->at - number->source);
	return !reader->is_strict || (!has_exponent && number->source_len < SURELY_FINITE_DIGITS) ||
	       isfinite(value_number(number)) || stop(reader, "has too large a number");
}

static bool read_word(struct reader *reader, const char *word)
{
	while (*word && take(reader, (uint8_t)*word))
		word++;
	return !*word || stop(reader, NOT_JSON);
}

static bool read_scalar(struct reader *reader, struct value *value)
{
	struct string_traits traits = { 0 };
	switch (value->kind) {
	case VALUE_STRING:
		if (!read_string(reader, &traits))
			return false;
		reader->room += reader->at - value->source - 1;
		return true;
	case VALUE_NUMBER:
		return read_number(reader, value);
	default:
		return read_word(reader, value->kind == VALUE_NULL   ? "null"
					 : value->kind == VALUE_TRUE ? "true"
								     : "false");
	}
}

/* Leaves it in the room. A server may drop a NUL from a key, and so find another than is seen. */
static bool read_key(struct reader *reader, size_t *len)
{
	const uint8_t *start = reader->at;
	struct string_traits traits = { 0 };
	if (!is_at(reader, '"') || !read_string(reader, &traits))
		return stop(reader, NOT_JSON);
	*len = string_decode((struct slice){ start + 1, (size_t)(reader->at - start) - 2 },
			     reader->room);
	if (!traits.is_unusual)
		return true;
	if (!reader->replaced_key && strstr(reader->room, "\xef\xbf\xbd"))
		reader->replaced_key = reader->at;
	return !reader->is_strict || strlen(reader->room) == *len ||
	       stop(reader, "has a NUL or half a character in a key");
}

static bool same_key(const struct value *one, const struct value *other)
{
	return one->key_len == other->key_len && memcmp(one->key, other->key, one->key_len) == 0;
}

/* The hash has a secret key, so that no body can make the search slow. */
static const struct value *find_repeat_among_many(const struct value *object, size_t count)
{
	static uint8_t secret[crypto_shorthash_KEYBYTES];
	static bool has_secret;
	if (!has_secret)
		crypto_shorthash_keygen(secret);
	has_secret = true;
	size_t size = 2 * count;
	auto_free uint32_t *seen = must_have(calloc(size, sizeof *seen));
	each_member(member, object) {
		uint64_t slot;
		crypto_shorthash((uint8_t *)&slot, (const uint8_t *)member->key, member->key_len,
				 secret);
		for (slot %= size; seen[slot]; slot = (slot + 1) % size)
			if (same_key(object + seen[slot], member))
				return member;
		seen[slot] = (uint32_t)(member - object);
	}
	return NULL;
}

static const struct value *find_repeat(const struct value *object, size_t count)
{
	if (count > FEW_MEMBERS)
		return find_repeat_among_many(object, count);
	each_member(member, object)
		for (const struct value *before = object + 1; before < member;
		     before += before->span)
			if (same_key(before, member))
				return member;
	return NULL;
}

static bool read_value(struct reader *reader, size_t key_len, size_t depth);

/* self is the index of its mark, since the marks move when they grow. */
static bool read_object(struct reader *reader, size_t self, size_t depth)
{
	size_t count = 0, key_len;
	if (take(reader, '}'))
		return true;
	do {
		skip_space(reader);
		if (!read_key(reader, &key_len))
			return false;
		skip_space(reader);
		if (!take(reader, ':'))
			return stop(reader, NOT_JSON);
		if (!read_value(reader, key_len, depth + 1))
			return false;
		skip_space(reader);
		count++;
	} while (take(reader, ','));
	reader->values[self].span = (uint32_t)(reader->count - self);
	const struct value *repeat =
		reader->is_strict ? find_repeat(&reader->values[self], count) : NULL;
	if (!repeat)
		return take(reader, '}') || stop(reader, NOT_JSON);
	reader->at = repeat->source + (repeat->kind >= VALUE_LIST ? 1 : repeat->source_len);
	return stop(reader, "repeats a key");
}

static bool read_list(struct reader *reader, size_t self, size_t depth)
{
	const struct item_taker *taker =
		depth == 1 && reader->values->kind == VALUE_OBJECT ? reader->taker : NULL;
	if (take(reader, ']'))
		return true;
	do {
		size_t item = reader->count;
		if (!read_value(reader, 0, depth + 1))
			return false;
		if (taker &&
		    taker->take(taker->argument, reader->values[self].key, &reader->values[item])) {
			reader->count = item;
			reader->room = reader->values[item].key;
		}
		skip_space(reader);
	} while (take(reader, ','));
	return take(reader, ']') || stop(reader, NOT_JSON);
}

static enum value_kind kind_starting_with(uint8_t byte)
{
	return byte == '"'   ? VALUE_STRING
	       : byte == '{' ? VALUE_OBJECT
	       : byte == '[' ? VALUE_LIST
	       : byte == 'n' ? VALUE_NULL
	       : byte == 't' ? VALUE_TRUE
	       : byte == 'f' ? VALUE_FALSE
			     : VALUE_NUMBER;
}

/* Its key is in the room already. */
static size_t add_mark(struct reader *reader, size_t key_len, enum value_kind kind)
{
	if (reader->count == reader->capacity) {
		reader->capacity = MAX(FIRST_MARKS, 2 * reader->capacity);
		reader->values = must_have(
			reallocarray(reader->values, reader->capacity, sizeof *reader->values));
	}
	reader->values[reader->count] = (struct value){ .key = reader->room,
							.key_len = (uint32_t)key_len,
							.source = reader->at,
							.kind = kind };
	reader->room[key_len] = '\0';
	reader->room += key_len + 1;
	return reader->count++;
}

static bool read_value(struct reader *reader, size_t key_len, size_t depth)
{
	skip_space(reader);
	if (reader->at == reader->end)
		return stop(reader, NOT_JSON);
	enum value_kind kind = kind_starting_with(*reader->at);
	size_t self = add_mark(reader, key_len, kind);
	size_t size = kind == VALUE_OBJECT ? OBJECT_SIZE
		      : kind == VALUE_LIST ? LIST_SIZE
					   : SCALAR_SIZE;
	if (kind >= VALUE_LIST)
		reader->at++;
	else if (!read_scalar(reader, &reader->values[self]))
		return false;
	if (depth == DEEPEST || size > reader->allowance)
		return stop(reader, TOO_LARGE);
	reader->allowance -= size;
	if (kind >= VALUE_LIST) {
		skip_space(reader);
		if (!(kind == VALUE_LIST ? read_list(reader, self, depth)
					 : read_object(reader, self, depth)))
			return false;
	}
	struct value *value = &reader->values[self];
	value->source_len = (uint32_t)(reader->at - value->source);
	value->span = (uint32_t)(reader->count - self);
	return true;
}

static bool read_root(struct reader *reader)
{
	if (!read_value(reader, 0, 0))
		return false;
	if (reader->values->kind < VALUE_LIST)
		return stop(reader, "is no object or list");
	skip_space(reader);
	return reader->at == reader->end || stop(reader, NOT_JSON);
}

/* A wrong encoding is the likeliest cause of any other fault, so it is the one to name. */
static void blame_encoding(struct reader *reader, const uint8_t *at)
{
	for (size_t len; at < reader->end; at += len) {
		uint32_t character;
		len = utf8_decode((const char *)at, (size_t)(reader->end - at), &character);
		if (!len || character == '\v' || character == '\f') {
			reader->at = at;
			reader->fault = "is not JSON in UTF-8";
			return;
		}
	}
}

static const struct value *read_text(struct reader *reader, struct marks *marks, struct slice text,
				     struct error *err)
{
	text = text.len ? text : slice_of_text("");
	if (text.len > UINT32_MAX)
		return fail_null(err, "the body " TOO_LARGE);
	reader->at = text.ptr;
	reader->end = text.ptr + text.len;
	reader->allowance = LARGEST_TREE + 4 * text.len;
	reader->room = marks->decoded = must_have(malloc(text.len + 1));
	read_root(reader);
	/* A server may drop half a character too, or read it as U+FFFD. */
	if (reader->is_strict && reader->has_half && reader->replaced_key) {
		reader->at = reader->replaced_key;
		reader->fault = "has a NUL or half a character in a key";
	}
	marks->root = reader->values;
	if (!reader->fault)
		return marks->root;
	marks_free(marks);
	if (reader->is_strict)
		blame_encoding(reader, text.ptr);
	/* Nothing of the body is quoted, since it stays out of the record. */
	return fail_null(err, "the body %s, at byte %td", reader->fault, reader->at - text.ptr);
}

const struct value *body_read(struct marks *marks, struct slice body,
			      const struct item_taker *taker, struct error *err)
{
	return read_text(&(struct reader){ .is_strict = true, .taker = taker }, marks, body, err);
}

const struct value *reply_read(struct marks *marks, struct slice reply)
{
	struct error ignored;
	return read_text(&(struct reader){ 0 }, marks, reply, &ignored);
}
