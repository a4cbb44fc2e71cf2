#include "base/text.h"
#include "programs/batch/task.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SPACE " \t\r\n"
#define CHUNK (64 * KIB)

enum {
	FAILED = -1,
	AT_END = -2
};

/* Returns how many bytes came, or -1. */
static ssize_t read_more(struct line_reader *reader, struct error *err)
{
	struct buf *held = &reader->held;
	buf_drop_front(held, reader->used);
	reader->used = 0;
	if (held->len > LONGEST_TASK_LINE)
		return fail(err, "a task may have at most %s", format_size(LONGEST_TASK_LINE).text);
	ssize_t got = pread(reader->fd, buf_reserve(held, CHUNK), CHUNK, reader->offset);
	if (got < 0)
		return fail_errno(err, "cannot read it");
	buf_commit(held, (size_t)got);
	reader->offset += got;
	return got;
}

/* The byte that far past what was used, AT_END or FAILED. */
static int peek(struct line_reader *reader, size_t ahead, struct error *err)
{
	while (reader->used + ahead >= reader->held.len) {
		ssize_t got = read_more(reader, err);
		if (got <= 0)
			return got ? FAILED : AT_END;
	}
	return (uint8_t)reader->held.data[reader->used + ahead];
}

static bool is_among(int byte, const char *bytes)
{
	return byte > 0 && strchr(bytes, byte);
}

/* Passes over those bytes, and peeks at the next. */
static int skip(struct line_reader *reader, const char *bytes, struct error *err)
{
	int byte;
	for (; is_among(byte = peek(reader, 0, err), bytes); reader->used++)
		reader->newlines += byte == '\n';
	return byte;
}

/* Only finds where a value ends, so that a file of any size is parsed a task at a time. */
static int take_item(struct line_reader *reader, struct slice *item, struct error *err)
{
	bool is_in_text = false, is_escaped = false;
	size_t len = 0, depth = 0;
	for (bool is_whole = false; !is_whole; len++) {
		int byte = peek(reader, len, err);
		if (byte == FAILED)
			return -1;
		if (byte == AT_END || (len && !is_in_text && !depth && is_among(byte, ",]")))
			break;
		reader->newlines += byte == '\n';
		if (is_in_text) {
			is_in_text = is_escaped || byte != '"';
			is_escaped = !is_escaped && byte == '\\';
		} else if (is_among(byte, "]}")) {
			is_whole = depth <= 1;
			depth -= depth > 0;
		} else {
			is_in_text = byte == '"';
			depth += is_among(byte, "[{");
		}
	}
	*item = (struct slice){ (const uint8_t *)reader->held.data + reader->used, len };
	reader->used += len;
	return 1;
}

static int next_item(struct line_reader *reader, struct slice *item, struct error *err)
{
	int byte = skip(reader, SPACE ",", err);
	if (byte == ']' && reader->form == FORM_ARRAY) {
		reader->form = FORM_CLOSED_ARRAY;
		reader->used++;
		byte = skip(reader, SPACE, err);
	}
	reader->line = reader->newlines + 1;
	if (byte == FAILED)
		return -1;
	if (byte == AT_END)
		return reader->form == FORM_ARRAY ? fail(err, "the array is cut short, with no ]")
						  : 0;
	if (reader->form == FORM_CLOSED_ARRAY)
		return fail(err,
			    "more follows the array; give one array of tasks, or one task a line");
	return take_item(reader, item, err);
}

/* An object that is spread over lines starts with a line that has only its brace. */
static int find_form(struct line_reader *reader, struct error *err)
{
	int first = skip(reader, BYTE_ORDER_MARK SPACE, err);
	int second = first < 0 ? first : peek(reader, 1, err);
	reader->form = first == '['                               ? FORM_ARRAY
		       : first == '{' && is_among(second, "\r\n") ? FORM_OBJECTS
								  : FORM_LINES;
	reader->used += first == '[';
	reader->line = reader->newlines;
	return second == FAILED ? -1 : 0;
}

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
		ssize_t got = read_more(reader, err);
		if (got < 0)
			return -1;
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
	if (reader->form == FORM_UNKNOWN && find_form(reader, err) < 0)
		return -1;
	if (reader->form != FORM_LINES)
		return next_item(reader, line, err);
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
