#include "base/buf.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/arena.h"

char *buf_reserve(struct buf *buf, size_t extra)
{
	if (extra >= buf->cap - buf->len) {
		size_t needed = buf->len + extra + 1;
		buf->cap = needed > 2 * buf->cap ? needed + 64 : 2 * buf->cap;
		buf->data = must_have(extra < SIZE_MAX / 4 ? realloc(buf->data, buf->cap) : NULL);
		buf->data[buf->len] = '\0';
	}
	return buf->data + buf->len;
}

void buf_commit(struct buf *buf, size_t added)
{
	buf->len += added;
	buf->data[buf->len] = '\0';
}

void buf_add(struct buf *buf, const void *bytes, size_t len)
{
	char *end = buf_reserve(buf, len);
	if (len)
		memcpy(end, bytes, len);
	buf_commit(buf, len);
}

void buf_add_text(struct buf *buf, const char *text)
{
	buf_add(buf, text, strlen(text));
}

void buf_add_string(struct buf *buf, const char *text)
{
	buf_add(buf, text, strlen(text) + 1);
}

void buf_add_byte(struct buf *buf, int byte)
{
	*buf_reserve(buf, 1) = (char)byte;
	buf_commit(buf, 1);
}

void buf_add_u32(struct buf *buf, uint32_t value)
{
	for (int shift = 24; shift >= 0; shift -= 8)
		buf_add_byte(buf, (int)(value >> shift & 0xff));
}

void buf_add_u64(struct buf *buf, uint64_t value)
{
	buf_add_u32(buf, (uint32_t)(value >> 32));
	buf_add_u32(buf, (uint32_t)value);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	auto_free char *text = NULL;
	int len = vasprintf(&text, format, args);
	va_end(args);
	buf_add(buf, must_have(len < 0 ? NULL : text), (size_t)len);
}

void buf_truncate(struct buf *buf, size_t len)
{
	if (len < buf->len) {
		buf->len = len;
		buf->data[len] = '\0';
	}
}

void buf_drop_front(struct buf *buf, size_t len)
{
	if (len >= buf->len) {
		buf_truncate(buf, 0);
		return;
	}
	memmove(buf->data, buf->data + len, buf->len - len);
	buf_truncate(buf, buf->len - len);
}

const char *buf_text(const struct buf *buf)
{
	return buf->data ? buf->data : "";
}

void buf_free(struct buf *buf)
{
	free(buf->data);
	*buf = (struct buf){ 0 };
}

struct slice slice_of(const struct buf *buf)
{
	return (struct slice){ (const uint8_t *)buf_text(buf), buf->len };
}

struct slice slice_of_text(const char *text)
{
	return (struct slice){ (const uint8_t *)text, strlen(text) };
}

bool slice_take(struct slice *in, size_t len, struct slice *out)
{
	if (len > in->len)
		return false;
	*out = (struct slice){ in->ptr, len };
	*in = (struct slice){ in->ptr + len, in->len - len };
	return true;
}

bool slice_skip(struct slice *in, size_t len)
{
	struct slice skipped;
	return slice_take(in, len, &skipped);
}

bool slice_take_u8(struct slice *in, uint8_t *out)
{
	struct slice field;
	if (!slice_take(in, 1, &field))
		return false;
	*out = field.ptr[0];
	return true;
}

bool slice_take_bool(struct slice *in, bool *out)
{
	if (!in->len || in->ptr[0] > 1)
		return false;
	*out = in->ptr[0];
	return slice_skip(in, 1);
}

bool slice_take_u16(struct slice *in, uint16_t *out)
{
	struct slice field;
	if (!slice_take(in, 2, &field))
		return false;
	*out = (uint16_t)(field.ptr[0] << 8 | field.ptr[1]);
	return true;
}

bool slice_take_u32(struct slice *in, uint32_t *out)
{
	struct slice field;
	if (!slice_take(in, 4, &field))
		return false;
	*out = (uint32_t)field.ptr[0] << 24 | (uint32_t)field.ptr[1] << 16 |
	       (uint32_t)field.ptr[2] << 8 | field.ptr[3];
	return true;
}

bool slice_take_u64(struct slice *in, uint64_t *out)
{
	uint32_t high, low;
	if (in->len < sizeof *out || !slice_take_u32(in, &high) || !slice_take_u32(in, &low))
		return false;
	*out = (uint64_t)high << 32 | low;
	return true;
}

bool slice_take_until(struct slice *in, int delimiter, struct slice *out)
{
	const uint8_t *end = in->len ? memchr(in->ptr, delimiter, in->len) : NULL;
	return end && slice_take(in, (size_t)(end - in->ptr), out) && slice_skip(in, 1);
}

bool slice_take_string(struct slice *in, const char **out)
{
	struct slice field;
	if (!slice_take_until(in, '\0', &field))
		return false;
	*out = (const char *)field.ptr;
	return true;
}
