/* The filter between a workload and the operator's terminal. */
#include "stdio/terminal_filter.h"
#include "targets.h"

static void filter(struct terminal_filter *filter, struct slice input, struct buf *out)
{
	terminal_filter_add(filter, (const char *)input.ptr, input.len, out);
}

static void require_drawing(const char *sequence)
{
	require(*sequence && strchr("[]\\78=>DEHMc()*+#", *sequence));
	if (*sequence == ']') {
		char *end;
		unsigned long command = strtoul(sequence + 1, &end, 10);
		require(*end == ';' && (command <= 2 || command == 8 || command == 133 ||
					(command >= 10 && command <= 12)));
	} else if (*sequence == '[') {
		const char *final = sequence + 1;
		while (*final >= 0x20 && *final < 0x40)
			final++;
		require(*final >= 0x40 && *final != 'i' && *final != 'y');
		unsigned long operation = strtoul(sequence + 1, NULL, 10);
		require(*final != 't' || (operation >= 14 && operation != 20 && operation != 21));
	}
}

static void check_filter(struct slice input)
{
	struct terminal_filter whole = { 0 }, cut = { 0 }, second = { 0 };
	auto_buf struct buf out = { 0 };
	auto_buf struct buf other = { 0 };
	struct slice piece;
	filter(&whole, input, &out);
	for (struct cutter cutter = cutter_of(input); cutter_next(&cutter, &piece);)
		filter(&cut, piece, &other);
	require(same_bytes(slice_of(&out), slice_of(&other)));

	uint32_t c = 0;
	for (size_t at = 0, size; at < out.len; at += size) {
		size = utf8_decode(out.data + at, out.len - at, &c);
		require(size && (c < 0x80 || c >= 0xa0));
		require(c >= 0x20 || c == 0x1b || (c >= 0x07 && c <= 0x0f));
		if (c == 0x1b)
			require_drawing(out.data + at + 1);
	}

	/* Only whole sequences come out, and restoring undoes the modes that they set. */
	terminal_filter_restore(&whole, &out);
	buf_truncate(&other, 0);
	filter(&second, slice_of(&out), &other);
	require(same_bytes(slice_of(&out), slice_of(&other)));
	require(second.state == FILTER_TEXT && !second.modes_left_on);
}

const struct target terminal_target = {
	"terminal",
	check_filter,
	{ BYTES("\x1b[1;31mr\xc3\xa9\x1b[0m\r\n\x1b(B\x1b[?1049;25h\x1b[?25l\xf0\x9f\x99\x82"),
	  BYTES("\x1b]0;title\a\x1b]8;;link\x1b\\\x1b]52;c;?\a"),
	  BYTES("\x1bP$qm\x1b\\\x1b[21t\x1b[18t\x1b[5i\xc2\x9d\x1b[?5522h") },
};
