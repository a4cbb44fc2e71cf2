#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/file.h"

bool text_ends(const char *text, const char *suffix)
{
	size_t len = strlen(text), suffix_len = strlen(suffix);
	return len >= suffix_len && text_equal(text + len - suffix_len, suffix);
}

bool text_only(const char *text, const char *allowed)
{
	return text[0] && !text[strspn(text, allowed)];
}

size_t utf8_decode(const char *bytes, size_t len, uint32_t *code_point)
{
	static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };
	const uint8_t *in = (const uint8_t *)bytes;
	if (len == 0)
		return 0;
	*code_point = in[0];
	if (in[0] < 0x80)
		return 1;
	size_t size = in[0] >= 0xf0 ? 4 : in[0] >= 0xe0 ? 3 : 2;
	if (in[0] < 0xc2 || in[0] > 0xf4 || size > len)
		return 0;
	uint32_t value = in[0] & (0x7fU >> size);
	for (size_t i = 1; i < size; i++) {
		if ((in[i] & 0xc0) != 0x80)
			return 0;
		value = value << 6 | (in[i] & 0x3fU);
	}
	if (value < smallest[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
		return 0;
	*code_point = value;
	return size;
}

bool text_add_as_utf8(struct buf *out, const char *bytes, size_t len)
{
	size_t copied = 0;
	uint32_t code_point;
	for (size_t at = 0; at < len;) {
		size_t size = utf8_decode(bytes + at, len - at, &code_point);
		if (size) {
			at += size;
			continue;
		}
		buf_add(out, bytes + copied, at - copied);
		buf_add_text(out, "\xef\xbf\xbd");
		copied = ++at;
	}
	buf_add(out, bytes + copied, len - copied);
	return copied == 0;
}

/* Characters that draw nothing, break the line or reorder the text around them. */
static bool is_invisible(uint32_t c)
{
	static const uint32_t ranges[][2] = {
		{ 0x80, 0xa0 },     { 0xad, 0xad },     { 0x34f, 0x34f },     { 0x61c, 0x61c },
		{ 0x115f, 0x1160 }, { 0x180b, 0x180f }, { 0x2000, 0x200f },   { 0x2028, 0x202f },
		{ 0x205f, 0x206f }, { 0x3164, 0x3164 }, { 0xfe00, 0xfe0f },   { 0xfeff, 0xfeff },
		{ 0xffa0, 0xffa0 }, { 0xfff9, 0xfffb }, { 0xe0000, 0xe0fff },
	};
	return array_any(range, ranges, c >= (*range)[0] && c <= (*range)[1]);
}

void text_add_escaped(struct buf *out, const char *bytes, size_t len)
{
	for (size_t at = 0; at < len;) {
		uint32_t c = 0;
		size_t size = utf8_decode(bytes + at, len - at, &c);
		if (size && c == '\n')
			buf_add_text(out, "\\n");
		else if (!size || c < 0x20 || c == 0x7f)
			buf_printf(out, "\\x%02x", (uint8_t)bytes[at]);
		else if (c >= 0x80 && is_invisible(c))
			buf_printf(out, c > 0xffff ? "\\U%08x" : "\\u%04x", c);
		else
			buf_add(out, bytes + at, size);
		at += size ? size : 1;
	}
}

const char *text_shell_word(struct arena *arena, const char *word)
{
	if (text_only(word, ALPHANUMERIC "_-+=%@:,./"))
		return word;
	auto_buf struct buf quoted = { 0 };
	for (; *word; word++) {
		if (*word == '\'')
			buf_add_text(&quoted, "'\\''");
		else
			buf_add_byte(&quoted, *word);
	}
	return arena_printf(arena, "'%s'", buf_text(&quoted));
}

enum {
	LONGEST_WORD = 63
};

static size_t edit_distance(const char *left, const char *right)
{
	size_t row[LONGEST_WORD + 1], width = strnlen(right, LONGEST_WORD);
	for (size_t j = 0; j <= width; j++)
		row[j] = j;
	for (size_t i = 0; left[i] && i < LONGEST_WORD; i++) {
		size_t diagonal = row[0]++;
		for (size_t j = 1; j <= width; j++) {
			size_t best = diagonal + (tolower((uint8_t)left[i]) != right[j - 1]);
			diagonal = row[j];
			if (row[j] + 1 < best)
				best = row[j] + 1;
			row[j] = MIN(row[j - 1] + 1, best);
		}
	}
	return row[width];
}

const char *text_shell_line(struct arena *arena, string_list words)
{
	auto_buf struct buf line = { 0 };
	vec_each(word, &words)
		buf_printf(&line, "%s%s", word == words.at ? "" : " ",
			   text_shell_word(arena, *word));
	return arena_strdup(arena, buf_text(&line));
}

const char *text_list(struct arena *arena, const string_list *texts, const char *otherwise)
{
	auto_buf struct buf out = { 0 };
	for (size_t i = 0; i < texts->len; i++)
		buf_printf(&out, "%s%s",
			   !i                    ? ""
			   : i + 1 == texts->len ? " and "
						 : ", ",
			   texts->at[i]);
	return texts->len ? arena_strdup(arena, buf_text(&out)) : otherwise;
}

void spelling_consider(struct spelling *spelling, const char *candidate)
{
	size_t len = strlen(spelling->word);
	size_t distance = edit_distance(spelling->word, candidate);
	if (distance > 2 && len >= 3 && text_starts(candidate, spelling->word))
		distance = 2;
	size_t tolerated = len < 3 ? 1 : len < 9 ? 2 : 3;
	if (distance <= tolerated && (!spelling->nearest || distance < spelling->distance)) {
		spelling->nearest = candidate;
		spelling->distance = distance;
	}
}

PRINTF_LIKE(2, 0) static void add_escaped_line(struct buf *out, const char *format, va_list args)
{
	auto_free char *text = NULL;
	int len = vasprintf(&text, format, args);
	text_add_escaped(out, must_have(len < 0 ? NULL : text), (size_t)len);
	buf_add_byte(out, '\n');
}

void say(const char *format, ...)
{
	auto_buf struct buf line = { 0 };
	buf_add_text(&line, "cordon: ");
	va_list args;
	va_start(args, format);
	add_escaped_line(&line, format, args);
	va_end(args);
	(void)write_all(STDERR_FILENO, line.data, line.len);
}

void print_line(const char *format, ...)
{
	auto_buf struct buf line = { 0 };
	va_list args;
	va_start(args, format);
	add_escaped_line(&line, format, args);
	va_end(args);
	fputs(line.data, stdout);
}
