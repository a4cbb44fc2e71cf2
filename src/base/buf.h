/* Bytes being built (buf) and bytes being consumed (slice). All length arithmetic lives here. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/cleanup.h"

struct buf {
	char *data; /* NULL while nothing was added; otherwise followed by a NUL */
	size_t len, cap;
};

char *buf_reserve(struct buf *buf, size_t extra);
void buf_commit(struct buf *buf, size_t added);
void buf_add(struct buf *buf, const void *bytes, size_t len);
void buf_add_text(struct buf *buf, const char *text);
void buf_add_string(struct buf *buf, const char *text); /* with its NUL */
void buf_add_byte(struct buf *buf, int byte);
void buf_add_u32(struct buf *buf, uint32_t value); /* big-endian */
void buf_add_u64(struct buf *buf, uint64_t value);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);
void buf_truncate(struct buf *buf, size_t len);
void buf_drop_front(struct buf *buf, size_t len);
const char *buf_text(const struct buf *buf);
void buf_free(struct buf *buf);
#define auto_buf AUTO(buf_free)

struct slice {
	const uint8_t *ptr;
	size_t len;
};

struct slice slice_of(const struct buf *buf);
struct slice slice_of_text(const char *text);
/* On failure each of these leaves *in as it was. Numbers are big-endian. */
bool slice_take(struct slice *in, size_t len, struct slice *out);
bool slice_skip(struct slice *in, size_t len);
bool slice_take_u8(struct slice *in, uint8_t *out);
bool slice_take_bool(struct slice *in, bool *out); /* a byte that is 0 or 1 */
bool slice_take_u16(struct slice *in, uint16_t *out);
bool slice_take_u32(struct slice *in, uint32_t *out);
bool slice_take_u64(struct slice *in, uint64_t *out);
bool slice_take_until(struct slice *in, int delimiter, struct slice *out); /* drops the delimiter */
bool slice_take_string(struct slice *in, const char **out);                /* up to a NUL */
