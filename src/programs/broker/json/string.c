/* JSON's strings: finding where one ends, which is most of the work of reading, and decoding it. */
#ifdef __SSE2__
#include <emmintrin.h>
#endif
#include <endian.h>

#include "base/text.h"
#include "programs/broker/json/value.h"

#define EVEN_BITS UINT64_C(0x5555555555555555)
enum {
	BLOCK_LEN = 32,
	REPLACEMENT_CHARACTER = 0xfffd,
	UNIT_LEN = 6, /* of \uXXXX */
	FIRST_HALF = 0xd800,
	SECOND_HALF = 0xdc00,
	HALF_BITS = 10
};

struct escape {
	size_t len; /* 0 if it is malformed */
	uint32_t code_point;
	bool is_half;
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

/* at is a backslash. */
static struct escape read_escape(const uint8_t *at, const uint8_t *end)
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

typedef int8_t lanes __attribute__((vector_size(16)));

/* A bit for each lane in which a comparison held. */
static uint64_t bits_of(lanes compared)
{
#ifdef __SSE2__
	return (uint32_t)_mm_movemask_epi8((__m128i)compared);
#else
	const uint64_t lowest = 0x0101010101010101, gather = 0x0102040810204080;
	uint64_t halves[2];
	memcpy(halves, &compared, sizeof halves);
	return (le64toh(halves[0]) & lowest) * gather >> 56 |
	       (le64toh(halves[1]) & lowest) * gather >> 56 << 8;
#endif
}

/* What follows a run of backslashes of odd length. Adding a run's first bit carries to its end. */
static uint64_t escaped_by(uint64_t backslashes)
{
	uint64_t starts = backslashes & ~(backslashes << 1);
	uint64_t after_even_start = (backslashes + (starts & EVEN_BITS)) & ~backslashes;
	uint64_t after_odd_start = (backslashes + (starts & ~EVEN_BITS)) & ~backslashes;
	return (after_even_start & ~EVEN_BITS) | (after_odd_start & EVEN_BITS);
}

/*
 * A bit for each byte that needs a closer look: all but printable ASCII and the commonest escapes.
 * The block must not start within an escape. One that its end cuts is among those bits.
 */
static uint64_t stops_in_block(const uint8_t *block)
{
	uint64_t backslashes = 0, quotes = 0, letters = 0, unprintable = 0;
#pragma GCC unroll 2
	for (size_t at = 0; at < BLOCK_LEN; at += sizeof(lanes)) {
		lanes bytes;
		memcpy(&bytes, block + at, sizeof bytes);
		backslashes |= bits_of(bytes == '\\') << at;
		quotes |= bits_of(bytes == '"') << at;
		letters |= bits_of((bytes == 'n') | (bytes == 't') | (bytes == 'r')) << at;
		/* What is not ASCII is negative. */
		unprintable |= bits_of(bytes < ' ') << at;
	}
	uint64_t escaped = escaped_by(backslashes);
	return unprintable | (quotes & ~escaped) | (escaped & ~(letters | quotes)) >> 1;
}

static const uint8_t *skip_ordinary(const uint8_t *at, const uint8_t *end)
{
	for (; end - at >= BLOCK_LEN; at += BLOCK_LEN) {
		uint64_t stops = stops_in_block(at);
		if (stops)
			return at + __builtin_ctzll(stops);
	}
	while (at < end && *at >= ' ' && *at < 0x80 && *at != '"' && *at != '\\')
		at++;
	return at;
}

/* The length of the characters at the start that are not ASCII. */
static size_t wide_run(const uint8_t *start, const uint8_t *end)
{
	const uint8_t *at = start;
	uint32_t ignored;
	for (size_t len = 1; len && at < end && *at >= 0x80; at += len)
		len = utf8_decode((const char *)at, (size_t)(end - at), &ignored);
	return (size_t)(at - start);
}

const uint8_t *string_find_end(const uint8_t *at, const uint8_t *end, bool checks_utf8,
			       struct string_traits *traits)
{
	for (size_t len = 1; len && (at = skip_ordinary(at, end)) < end && *at != '"'; at += len) {
		traits->is_unusual = true;
		if (*at == '\\') {
			struct escape escape = read_escape(at, end);
			traits->has_half |= escape.is_half;
			len = escape.len;
		} else if (*at < ' ') {
			len = 0;
		} else {
			len = checks_utf8 ? wide_run(at, end) : 1;
		}
	}
	return at;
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

size_t string_decode(struct slice source, char *out)
{
	const uint8_t *at = source.ptr, *end = at + source.len;
	size_t len = 0;
	for (const uint8_t *found; (found = memchr(at, '\\', (size_t)(end - at)));) {
		struct escape escape = read_escape(found, end);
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
