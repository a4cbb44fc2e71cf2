/*
 * Writes a value as one line of ASCII, byte for byte as Jansson would. Jansson calls printf for
 * each escape, and a line with captured output is too large to hold whole.
 */
#include <float.h>
#include <stdio.h>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"

enum {
	PART_LEN = 16384,
	LONGEST_ESCAPE = 6 /* for each byte of a character */
};

struct line {
	struct buf *out;
	size_t real_flags;
	/* Takes what is in `out` so far. Without it, all stays there. */
	int (*flush)(const struct line *line);
	int fd, error;
};

static int digits_needed(const json_t *value, int digits)
{
	json_each(item, value)
		digits = digits_needed(item, digits);
	json_each_member(key, member, value)
		digits = digits_needed(member, digits);
	for (; json_is_real(value) && digits < DBL_DECIMAL_DIG; digits++) {
		char text[32];
		snprintf(text, sizeof text, "%.*g", digits, json_real_value(value));
		if (strtod(text, NULL) == json_real_value(value))
			break;
	}
	return digits;
}

size_t json_exact_reals(const json_t *value)
{
	return JSON_REAL_PRECISION((size_t)digits_needed(value, DBL_DIG));
}

static void flush_beyond(struct line *line, size_t len)
{
	if (!line->flush || line->out->len <= len)
		return;
	if (!line->error && line->flush(line) < 0)
		line->error = errno;
	buf_truncate(line->out, 0);
}

static char *put_unit(char *at, uint32_t unit)
{
	*at++ = '\\';
	*at++ = 'u';
	for (int shift = 12; shift >= 0; shift -= 4)
		*at++ = "0123456789ABCDEF"[unit >> shift & 15];
	return at;
}

static char *put_character(char *at, uint32_t code)
{
	static const char letters[0x80] = { ['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
					    ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't' };
	if (code > 0xffff)
		return put_unit(put_unit(at, 0xd800 | (code - 0x10000) >> 10),
				0xdc00 | (code & 0x3ff));
	if (code >= 0x80 || (code < ' ' && !letters[code]))
		return put_unit(at, code);
	if (letters[code])
		*at++ = '\\';
	*at++ = (char)(letters[code] ? (uint8_t)letters[code] : code);
	return at;
}

static void add_string(struct line *line, const char *bytes, size_t len)
{
	buf_add_byte(line->out, '"');
	for (size_t at = 0; at < len; flush_beyond(line, PART_LEN)) {
		size_t end = MIN(len, at + PART_LEN);
		/* The last character may reach past the end. */
		char *start = buf_reserve(line->out, (end - at + 1) * LONGEST_ESCAPE), *to = start;
		while (at < end) {
			uint32_t code;
			size_t size = utf8_decode(bytes + at, len - at, &code);
			to = put_character(to, size ? code : 0xfffd);
			at += size ? size : 1;
		}
		buf_commit(line->out, (size_t)(to - start));
	}
	buf_add_byte(line->out, '"');
}

static int add_chunk(const char *bytes, size_t len, void *out)
{
	buf_add(out, bytes, len);
	return 0;
}

static void add_value(struct line *line, const json_t *value);

static void add_members(struct line *line, json_t *object)
{
	const char *separator = "";
	buf_add_byte(line->out, '{');
	for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
		buf_add_text(line->out, separator);
		add_string(line, json_object_iter_key(at), json_object_iter_key_len(at));
		buf_add_byte(line->out, ':');
		add_value(line, json_object_iter_value(at));
		separator = ",";
	}
	buf_add_byte(line->out, '}');
}

static void add_value(struct line *line, const json_t *value)
{
	if (json_is_string(value)) {
		add_string(line, json_string_value(value), json_string_length(value));
	} else if (json_is_object(value)) {
		add_members(line, (json_t *)value);
	} else if (json_is_array(value)) {
		buf_add_byte(line->out, '[');
		json_each(item, value) {
			buf_add_text(line->out, item_index ? "," : "");
			add_value(line, item);
		}
		buf_add_byte(line->out, ']');
	} else if (json_dump_callback(value, add_chunk, line->out,
				      JSON_ENCODE_ANY | line->real_flags) < 0) {
		must_have(NULL);
	}
}

static int write_line(struct line line, const json_t *value)
{
	line.real_flags = json_exact_reals(value);
	add_value(&line, value);
	buf_add_byte(line.out, '\n');
	flush_beyond(&line, 0);
	if (line.error)
		errno = line.error;
	return line.error ? -1 : 0;
}

void json_add_line(struct buf *out, const json_t *value)
{
	write_line((struct line){ .out = out }, value);
}

/* A failure stays on stdout, for the program's end to report. */
static int flush_to_stdout(const struct line *line)
{
	fwrite(line->out->data, 1, line->out->len, stdout);
	return 0;
}

void json_print(const json_t *value)
{
	auto_buf struct buf part = { 0 };
	write_line((struct line){ .out = &part, .flush = flush_to_stdout }, value);
}

static int flush_to_file(const struct line *line)
{
	return write_all(line->fd, line->out->data, line->out->len);
}

static int fill_file(int fd, const void *value)
{
	auto_buf struct buf part = { 0 };
	return write_line((struct line){ .out = &part, .flush = flush_to_file, .fd = fd }, value);
}

int json_write_file(int dir, const char *name, const json_t *value)
{
	return replace_file_by(dir, name, fill_file, value);
}
