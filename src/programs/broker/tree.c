/*
 * JSON from inside and from upstream. yajl reads it, several times as fast as Jansson, into a tree
 * of Jansson's. What yajl lets through is checked here; the fuzzer holds the two against each
 * other.
 */
#include <math.h>
#include <yajl/yajl_parse.h>

#include "base/text.h"
#include "base/units.h"
#include "programs/broker/parsers.h"

#define LARGEST_TREE (256 * MIB)
#define REPLACEMENT "\xef\xbf\xbd"
#define TOO_LARGE "is too large a tree"
enum {
	DEEPEST = 2048,
	ESCAPE_LEN = 6
};

struct builder {
	bool is_strict, is_mended;
	json_t *root, **open;
	size_t depth;
	struct buf key, number;
	const char *fault;
};

static uint64_t allowance;

/* A body of small values takes tens of times its size as a tree. */
static void *allocate_within_allowance(size_t size)
{
	if (size + 16 > allowance)
		return NULL;
	allowance -= size + 16;
	return malloc(size);
}

/* Each callback returns whether to go on. */

static int stop(struct builder *builder, const char *fault)
{
	builder->fault = fault;
	return false;
}

/* Takes over the value. */
static int add(struct builder *builder, json_t *value)
{
	if (!value || !builder->depth || builder->depth == DEEPEST) {
		json_decref(value);
		return stop(builder, value && !builder->depth ? "is no object or list" : TOO_LARGE);
	}
	json_t *parent = builder->open[builder->depth - 1];
	if (json_is_array(parent))
		return json_array_append_new(parent, value) == 0 || stop(builder, TOO_LARGE);
	size_t before = json_object_size(parent);
	if (json_object_setn_new_nocheck(parent, builder->key.data, builder->key.len, value) < 0)
		return stop(builder, TOO_LARGE);
	return json_object_size(parent) > before || !builder->is_strict ||
	       stop(builder, "repeats a key");
}

static int on_null(void *builder)
{
	return add(builder, json_null());
}

static int on_boolean(void *builder, int value)
{
	return add(builder, json_boolean(value));
}

static int on_number(void *argument, const char *text, size_t len)
{
	struct builder *builder = argument;
	buf_truncate(&builder->number, 0);
	buf_add(&builder->number, text, len);
	double value = strtod(builder->number.data, NULL);
	if (isfinite(value))
		return add(builder, json_real(value));
	return builder->is_strict ? stop(builder, "has too large a number") : on_null(builder);
}

static int on_string(void *builder, const uint8_t *text, size_t len)
{
	return add(builder, json_stringn_nocheck((const char *)text, len));
}

/* A server may drop either from a key, and so find another than is seen here. */
static int on_key(void *argument, const uint8_t *text, size_t len)
{
	struct builder *builder = argument;
	buf_truncate(&builder->key, 0);
	buf_add(&builder->key, text, len);
	bool is_plain = strlen(builder->key.data) == len &&
			!(builder->is_mended && strstr(builder->key.data, REPLACEMENT));
	return is_plain || !builder->is_strict ||
	       stop(builder, "has a NUL or half a character in a key");
}

static int enter(struct builder *builder, json_t *container)
{
	if (!builder->depth)
		builder->root = must_have(container);
	else if (!add(builder, container))
		return false;
	builder->open[builder->depth++] = container;
	return true;
}

static int on_object(void *builder)
{
	return enter(builder, json_object());
}

static int on_array(void *builder)
{
	return enter(builder, json_array());
}

/* It stops at the root's end, since yajl would overlook an unfinished token after that. */
static int on_end(void *argument)
{
	struct builder *builder = argument;
	return --builder->depth > 0;
}

/* Returns how many bytes at the start are UTF-8, and none of the two that only yajl calls space. */
static size_t valid_length(struct slice text)
{
	for (const char *space = "\v\f"; *space; space++) {
		const uint8_t *found = memchr(text.ptr, *space, text.len);
		text.len = found ? (size_t)(found - text.ptr) : text.len;
	}
	size_t at = 0;
	for (size_t size = 1; size && at < text.len; at += size) {
		uint64_t word = UINT64_MAX;
		uint32_t ignored;
		if (text.len - at >= sizeof word)
			memcpy(&word, text.ptr + at, sizeof word);
		size = word & 0x8080808080808080U
			       ? utf8_decode((const char *)text.ptr + at, text.len - at, &ignored)
			       : sizeof word;
	}
	return at;
}

/* Whether the escape of a surrogate is there. Its second digit tells which half it is. */
static bool has_surrogate(struct slice text, size_t at, const char *second_digits)
{
	char escape[ESCAPE_LEN + 1] = "";
	if (text.len - at < ESCAPE_LEN || text.ptr[at + 1] != 'u')
		return false;
	memcpy(escape, text.ptr + at, ESCAPE_LEN);
	return strncasecmp(escape, "\\ud", 3) == 0 &&
	       strspn(escape + 3, DIGITS "abcdefABCDEF") == 3 && strchr(second_digits, escape[3]);
}

/*
 * Clients send half a pair when they cut a text, and yajl would swallow the character after it.
 * If there is one, the copy gets the text with U+FFFD in its place.
 */
static void mend_surrogates(struct slice text, struct buf *copy)
{
	const uint8_t *found;
	for (size_t at = 0; at < text.len && (found = memchr(text.ptr + at, '\\', text.len - at));
	     at += 2) {
		at = (size_t)(found - text.ptr);
		if (!has_surrogate(text, at, "89abcdefABCDEF"))
			continue;
		if (has_surrogate(text, at, "89abAB") &&
		    has_surrogate(text, at + ESCAPE_LEN, "cdefCDEF")) {
			at += ESCAPE_LEN;
			continue;
		}
		if (!copy->len)
			buf_add(copy, text.ptr, text.len);
		memset(copy->data + at + 2, 'f', 3);
		copy->data[at + ESCAPE_LEN - 1] = 'd';
	}
}

/* Returns where it stopped. */
static size_t build(struct builder *builder, struct slice text)
{
	static const yajl_callbacks callbacks = { .yajl_null = on_null,
						  .yajl_boolean = on_boolean,
						  .yajl_number = on_number,
						  .yajl_string = on_string,
						  .yajl_start_map = on_object,
						  .yajl_map_key = on_key,
						  .yajl_end_map = on_end,
						  .yajl_start_array = on_array,
						  .yajl_end_array = on_end };
	yajl_handle parser = must_have(yajl_alloc(&callbacks, NULL, builder));
	yajl_config(parser, yajl_dont_validate_strings, 1);
	allowance = LARGEST_TREE + 4 * text.len;
	json_set_alloc_funcs(allocate_within_allowance, free);
	yajl_parse(parser, text.ptr, text.len);
	json_set_alloc_funcs(malloc, free);
	size_t at = yajl_get_bytes_consumed(parser);
	yajl_free(parser);
	bool is_whole = builder->root && !builder->depth;
	while (is_whole && at < text.len && text.ptr[at] && strchr(" \t\r\n", text.ptr[at]))
		at++;
	if (!builder->fault && (!is_whole || at < text.len))
		builder->fault = "is not JSON";
	return at;
}

static json_t *parse(struct slice text, bool is_strict, struct error *err)
{
	auto_buf struct buf mended = { 0 };
	json_t *open[DEEPEST];
	text = text.len ? text : slice_of_text("");
	size_t at = is_strict ? valid_length(text) : text.len;
	mend_surrogates(text, &mended);
	struct builder builder = { is_strict, mended.len > 0, .open = open };
	if (at < text.len)
		builder.fault = "is not JSON in UTF-8";
	else
		at = build(&builder, mended.len ? slice_of(&mended) : text);
	buf_free(&builder.key);
	buf_free(&builder.number);
	if (!builder.fault)
		return builder.root;
	json_decref(builder.root);
	/* The parser's own words would quote the body, which stays out of the record. */
	return fail_null(err, "the body %s, at byte %zu", builder.fault, at);
}

json_t *body_parse(struct slice body, struct error *err)
{
	return parse(body, true, err);
}

json_t *reply_parse(struct slice reply)
{
	struct error ignored;
	return parse(reply, false, &ignored);
}
