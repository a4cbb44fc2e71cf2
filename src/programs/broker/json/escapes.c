/* The escapes in JSON's strings. */
#include <string.h>

#include "programs/broker/json/value.h"

enum {
	UNIT_LEN = 6, /* of \uXXXX */
	FIRST_HALF = 0xd800,
	SECOND_HALF = 0xdc00,
	HALF_BITS = 10
};

static bool read_unit(const uint8_t *at, const uint8_t *end, uint32_t *unit)
{
	if (end - at < UNIT_LEN || at[0] != '\\' || at[1] != 'u')
		return false;
	*unit = 0;
	for (size_t i = 2; i < UNIT_LEN; i++) {
		uint32_t digit = at[i] - (uint32_t)'0', letter = (at[i] | 0x20U) - 'a';
		if (digit > 9 && letter > 5)
			return false;
		*unit = *unit << 4 | (digit <= 9 ? digit : letter + 10);
	}
	return true;
}

static bool is_half(uint32_t unit, uint32_t which)
{
	return unit >> HALF_BITS == which >> HALF_BITS;
}

struct escape escape_read(const uint8_t *at, const uint8_t *end)
{
	static const uint8_t meanings[256] = {
		['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
		['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'
	};
	uint32_t first, second;
	if (end - at >= 2 && meanings[at[1]])
		return (struct escape){ .len = 2, .code_point = meanings[at[1]] };
	if (!read_unit(at, end, &first))
		return (struct escape){ 0 };
	if (is_half(first, FIRST_HALF) && read_unit(at + UNIT_LEN, end, &second) &&
	    is_half(second, SECOND_HALF))
		return (struct escape){ .len = 2 * (size_t)UNIT_LEN,
					.code_point = 0x10000 +
						      ((first - FIRST_HALF) << HALF_BITS) +
						      (second - SECOND_HALF) };
	/* Clients send half a pair when they cut a text. */
	bool is_alone = is_half(first, FIRST_HALF) || is_half(first, SECOND_HALF);
	return (struct escape){ .len = UNIT_LEN,
				.code_point = is_alone ? REPLACEMENT_CHARACTER : first,
				.is_half = is_alone };
}

static size_t encode(uint32_t code_point, char *out)
{
	static const uint8_t leads[] = { 0, 0, 0xc0, 0xe0, 0xf0 };
	size_t len = code_point < 0x80 ? 1 : code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
	for (size_t i = len - 1; i > 0; i--, code_point >>= 6)
		out[i] = (char)(0x80 | (code_point & 0x3f));
	out[0] = (char)(leads[len] | code_point);
	return len;
}

size_t escapes_decode(struct slice source, char *out)
{
	const uint8_t *at = source.ptr, *end = at + source.len;
	size_t len = 0;
	for (const uint8_t *found; (found = memchr(at, '\\', (size_t)(end - at)));) {
		struct escape escape = escape_read(found, end);
		memcpy(out + len, at, (size_t)(found - at));
		len += (size_t)(found - at);
		len += encode(escape.code_point, out + len);
		at = found + escape.len;
	}
	memcpy(out + len, at, (size_t)(end - at));
	len += (size_t)(end - at);
	out[len] = '\0';
	return len;
}
