/* A short account of a failure, cut from stderr. */
#include "base/text.h"
#include "record/capture.h"

enum {
	FIRST_CAUSES = 6,
	LAST_LINES = 6,
	LONGEST_LINE = 160,
	ESCAPE = 0x1b
};

static void skip_sequence(struct slice *text)
{
	uint8_t kind = 0, byte = 0;
	slice_take_u8(text, &kind);
	if (kind == '[') {
		while (slice_take_u8(text, &byte) && byte >= 0x20 && byte < 0x40)
			continue;
	} else if (kind && strchr("]P_^X", kind)) {
		while (slice_take_u8(text, &byte) && byte != '\a' && byte != ESCAPE && byte != '\n')
			continue;
		slice_skip(text, byte == ESCAPE);
	} else {
		slice_skip(text, kind >= 0x20 && kind < 0x30);
	}
}

void strip_control_sequences(struct slice text, char tab, struct buf *out)
{
	for (uint8_t byte; slice_take_u8(&text, &byte);) {
		if (byte == ESCAPE)
			skip_sequence(&text);
		else if (byte == '\r' && !(text.len && text.ptr[0] == '\n'))
			buf_add_byte(out, '\n');
		else if (byte == '\t')
			buf_add_byte(out, tab);
		else if (byte == '\n' || (byte >= 0x20 && byte != 0x7f))
			buf_add_byte(out, byte);
	}
}

static bool names_a_cause(const char *line)
{
	static const char *const words[] = {
		"error",  "err!",      "fatal", "fail", "panic", "exception", "undefined reference",
		"denied", "not found", "assert"
	};
	if (strstr(line, "warning:"))
		return false;
	return array_any(word, words, strcasestr(line, *word));
}

static void add_line(struct buf *out, const char *line)
{
	size_t len = strnlen(line, LONGEST_LINE);
	while (len && (line[len] & 0xc0) == 0x80)
		len--;
	if (out->len)
		buf_add_byte(out, '\n');
	text_add_escaped(out, line, len);
	if (line[len])
		buf_add_text(out, "...");
}

/* Compilers put the cause first and interpreters put it last, so both ends are kept. */
void summarise_errors(struct slice plain_text, struct buf *out)
{
	auto_arena struct arena arena = { 0 };
	string_list lines = { 0 };
	char *rest = arena_strndup(&arena, (const char *)plain_text.ptr, plain_text.len);
	for (const char *line; (line = strsep(&rest, "\n"));)
		if (line[strspn(line, " ^~|")])
			vec_push(&arena, &lines, line);
	size_t causes = 0;
	bool skipped = false;
	for (size_t i = 0; i < lines.len; i++) {
		bool is_cause = causes < FIRST_CAUSES && names_a_cause(lines.at[i]);
		causes += is_cause;
		if (!is_cause && lines.len - i > LAST_LINES) {
			skipped = true;
			continue;
		}
		if (skipped)
			add_line(out, "...");
		skipped = false;
		add_line(out, lines.at[i]);
	}
}
