/*
 * libyaml reads YAML 1.1, which is not quite a superset of JSON. This respells the differences and
 * keeps every line where it was, so that errors still name their place.
 */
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

bool json_as_yaml(struct slice text, struct buf *out)
{
	auto_buf struct buf copy = { 0 };
	buf_add(&copy, text.ptr, text.len);
	const char *at = buf_text(&copy), *end = at + copy.len;
	at += text_starts(at, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
	json_auto_t *value =
		json_loadb(at, (size_t)(end - at), JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
	while (value && at < end) {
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
	return value;
}
