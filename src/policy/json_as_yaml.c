/*
 * libyaml reads YAML 1.1, which is not quite a superset of JSON. This respells the differences and
 * keeps every line where it was, so that errors still name their place.
 */
#include <malloc.h>

#include "base/json.h"
#include "base/text.h"
#include "policy/node.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define JSON_SPACE " \t\r\n"

static uint32_t escaped_unit(const char *escape)
{
	return (uint32_t)strtoul((char[]){ escape[2], escape[3], escape[4], escape[5], 0 }, NULL,
				 16);
}

/* YAML takes some of these for line breaks, and refuses the others. */
static bool needs_escape(uint32_t code)
{
	return (code >= 0x7f && code <= 0x9f) || code == 0x2028 || code == 0x2029 ||
	       code == 0xfffe || code == 0xffff;
}

/* Starts at the opening quote, and returns what follows the closing one. */
static const char *add_string(struct buf *out, const char *at, const char *end)
{
	buf_add_byte(out, *at++);
	while (*at != '"') {
		uint32_t code = 0;
		size_t len = *at == '\\' ? 2 : utf8_decode(at, (size_t)(end - at), &code);
		if (text_starts(at, "\\u") && (escaped_unit(at) & 0xfc00) == 0xd800) {
			code = 0x10000 + ((escaped_unit(at) & 0x3ff) << 10) +
			       (escaped_unit(at + 6) & 0x3ff);
			buf_printf(out, "\\U%08x", code);
			len = 12;
		} else if (needs_escape(code)) {
			buf_printf(out, "\\u%04x", code);
		} else {
			buf_add(out, at, len);
		}
		at += len;
	}
	buf_add_byte(out, *at++);
	return at;
}

static void wipe_and_free(void *memory)
{
	explicit_bzero(memory, malloc_usable_size(memory));
	free(memory);
}

/* A policy can hold a password, so no copy of its text may stay in freed memory. */
static bool is_json(const char *text, size_t len)
{
	json_malloc_t allocate;
	json_free_t release;
	json_get_alloc_funcs(&allocate, &release);
	json_set_alloc_funcs(malloc, wipe_and_free);
	json_t *value = json_loadb(text, len, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
	bool is_valid = value != NULL;
	json_decref(value);
	json_set_alloc_funcs(allocate, release);
	return is_valid;
}

bool json_as_yaml(struct slice text, struct buf *out)
{
	auto_buf struct buf copy = { 0 };
	buf_add(&copy, text.ptr, text.len);
	const char *at = buf_text(&copy), *end = at + copy.len;
	at += text_starts(at, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
	bool is_valid = is_json(at, (size_t)(end - at));
	if (is_valid)
		buf_reserve(out, 2 * text.len);
	while (is_valid && at < end) {
		if (*at != '"') {
			if (*at != ':')
				buf_add_byte(out, *at == '\t' ? ' ' : *at);
			at++;
			continue;
		}
		at = add_string(out, at, end);
		/* YAML wants a key and its colon on one line. */
		if (at[strspn(at, JSON_SPACE)] == ':')
			buf_add_byte(out, ':');
	}
	explicit_bzero(copy.data, copy.len);
	return is_valid;
}
