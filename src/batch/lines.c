#include "base/text.h"
#include "batch/task.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define CHUNK (64 * KIB)

/* Like line_reader_next, for every line. */
static int take_line(struct line_reader *reader, struct slice *line, struct error *err)
{
	struct buf *held = &reader->held;
	for (size_t searched = 0;;) {
		struct slice rest = slice_of(held);
		slice_skip(&rest, reader->used);
		const uint8_t *end =
			rest.len > searched ? memchr(rest.ptr + searched, '\n', rest.len - searched)
					    : NULL;
		*line = (struct slice){ rest.ptr, end ? (size_t)(end - rest.ptr) : rest.len };
		if (line->len > LONGEST_TASK_LINE)
			return fail(err, "a line may have at most %s",
				    format_size(LONGEST_TASK_LINE).text);
		if ((reader->is_whole = end)) {
			reader->used += line->len + 1;
			return 1;
		}
		searched = rest.len;
		buf_drop_front(held, reader->used);
		reader->used = 0;
		ssize_t got = pread(reader->fd, buf_reserve(held, CHUNK), CHUNK, reader->offset);
		if (got < 0)
			return fail_errno(err, "cannot read it");
		buf_commit(held, (size_t)got);
		reader->offset += got;
		if (got == 0) {
			*line = slice_of(held);
			reader->used = held->len;
			return held->len > 0;
		}
	}
}

int line_reader_next(struct line_reader *reader, struct slice *line, struct error *err)
{
	const size_t mark_len = strlen(BYTE_ORDER_MARK);
	for (;;) {
		int found = take_line(reader, line, err);
		reader->line += found != 0;
		if (found <= 0)
			return found;
		/* Files that were joined with cat have one in the middle. */
		if (line->len >= mark_len && memcmp(line->ptr, BYTE_ORDER_MARK, mark_len) == 0)
			slice_skip(line, mark_len);
		if (strspn((const char *)line->ptr, " \t\r") < line->len)
			return 1;
	}
}

void line_reader_close(struct line_reader *reader)
{
	buf_free(&reader->held);
}
