#include "stdio/terminal_filter.h"

#include "base/text.h"

enum {
	BELL = 0x07,
	CANCEL = 0x18,
	SUBSTITUTE = 0x1a,
	ESCAPE = 0x1b,
	WRAP = 7,
	SHOW_CURSOR = 25,
	ALTERNATE_SCREENS = 0x7 /* the first of tracked_modes */
};

/* Alternate screens, the cursor, mouse and focus reports, bracketed paste, cursor keys, wrapping.
 */
static const unsigned long tracked_modes[] = { 1049, 1047, 47,   SHOW_CURSOR, 1000, 1002,
					       1003, 1004, 1006, 2004,        1,    WRAP };

static bool is_usually_on(unsigned long mode)
{
	return mode == SHOW_CURSOR || mode == WRAP;
}

static void begin(struct terminal_filter *filter, enum filter_state state, char first)
{
	filter->state = state;
	filter->pending[0] = first;
	filter->len = 1;
	filter->overlong = false;
}

static void keep(struct terminal_filter *filter, char byte)
{
	if (filter->len + 1 < sizeof filter->pending)
		filter->pending[filter->len++] = byte;
	else
		filter->overlong = true;
	filter->pending[filter->len] = '\0';
}

static void conclude(struct terminal_filter *filter, bool allowed, struct buf *out)
{
	if (allowed && !filter->overlong)
		buf_add(out, filter->pending, filter->len);
	filter->state = FILTER_TEXT;
}

static void track_modes(struct terminal_filter *filter, const char *numbers, bool set)
{
	for (char *end; *numbers >= '0' && *numbers <= '9'; numbers = end + 1) {
		unsigned long mode = strtoul(numbers, &end, 10);
		for (size_t i = 0; i < ARRAY_LEN(tracked_modes); i++) {
			if (tracked_modes[i] != mode)
				continue;
			filter->modes_left_on &= ~(1U << i);
			filter->modes_left_on |= (uint32_t)(set != is_usually_on(mode)) << i;
		}
	}
}

/* Mouse, focus, colour scheme and size reports. */
static bool turns_on_reports(const char *numbers)
{
	for (; *numbers; numbers += strcspn(numbers, ";")) {
		unsigned long mode = strtoul(++numbers, NULL, 10);
		if (mode == 9 || (mode >= 1000 && mode <= 1004) || mode == 2031 || mode == 2048)
			return true;
	}
	return false;
}

/* Whether the terminal types an answer. parameters includes the final byte. */
static bool is_query(const char *parameters, char final)
{
	static const char *const endings[] = { "$p", "$u", "$w", "&u", "\"v",
					       "'|", "'w", "'z", "#|", "#R" };
	array_each(ending, endings)
		if (text_ends(parameters, *ending))
			return true;
	if (parameters[0] == '?')
		return final == 'h' ? turns_on_reports(parameters)
				    : strchr("cgmnuS", final) != NULL;
	if (final == 't')
		return strtoul(parameters, NULL, 10) < 22;
	return strchr("cnx", final) || (parameters[0] == '>' && final == 'q');
}

static bool accept_csi(struct terminal_filter *filter, char final)
{
	const char *parameters = filter->pending + 2;
	if (filter->one_way && is_query(parameters, final))
		return false;
	if (parameters[0] == '?' && (final == 'h' || final == 'l')) {
		/* Mode 5522 hands over the clipboard. */
		if (strstr(parameters, "5522"))
			return false;
		track_modes(filter, parameters + 1, final == 'h');
	}
	if (final == 'r' && strspn(parameters, DIGITS ";") + 1 == strlen(parameters) &&
	    filter->len < sizeof filter->region)
		memcpy(filter->region, filter->pending, filter->len + 1);
	/* Of the window operations, only sizes and the title stack: the title can be read back. */
	if (final == 't') {
		char *end;
		unsigned long operation = strtoul(parameters, &end, 10);
		return (*end == ';' || *end == 't') &&
		       (operation == 14 || operation == 16 || operation == 18 || operation == 22 ||
			operation == 23);
	}
	/* These print, or report the screen's content. */
	return final != 'i' && final != 'y';
}

/* Titles, links, colours and prompt marks. */
static bool accept_string(const struct terminal_filter *filter)
{
	static const char *const commands[] = {
		"0;", "1;", "2;", "8;", "10;", "11;", "12;", "133;"
	};
	uint32_t c = 0;
	for (size_t at = 2, size; at < filter->len; at += size)
		if (!(size = utf8_decode(filter->pending + at, filter->len - at, &c)) || c < 0x20 ||
		    (c >= 0x7f && c < 0xa0))
			return false;
	/* A question mark in place of a colour asks for it. */
	if (filter->one_way && filter->len > 5 && filter->pending[2] == '1' &&
	    filter->pending[4] == ';' && strchr(filter->pending, '?'))
		return false;
	return array_any(command, commands,
			 filter->pending[1] == ']' && text_starts(filter->pending + 2, *command));
}

static void conclude_string(struct terminal_filter *filter, const char *terminator, struct buf *out)
{
	bool allowed = !filter->overlong && accept_string(filter);
	conclude(filter, allowed, out);
	if (allowed)
		buf_add_text(out, terminator);
}

static bool is_plain_control(uint8_t byte)
{
	return byte >= BELL && byte <= 0x0f;
}

static void take_text(struct terminal_filter *filter, uint8_t byte, struct buf *out)
{
	if (byte == ESCAPE)
		begin(filter, FILTER_ESCAPE, ESCAPE);
	else if (byte >= 0xc2 && byte <= 0xf4)
		begin(filter, FILTER_CHARACTER, (char)byte);
	else if (byte >= 0x80)
		buf_add_text(out, "\xef\xbf\xbd");
	else if (byte >= 0x20 || is_plain_control(byte))
		buf_add_byte(out, byte);
}

static void take_character(struct terminal_filter *filter, uint8_t byte, struct buf *out)
{
	uint8_t lead = (uint8_t)filter->pending[0];
	uint32_t c = 0;
	if ((byte & 0xc0) != 0x80) {
		conclude(filter, false, out);
		buf_add_text(out, "\xef\xbf\xbd");
		take_text(filter, byte, out);
		return;
	}
	keep(filter, (char)byte);
	/* U+0080 to U+009F are another way to write the escape sequences. */
	if (filter->len == (lead >= 0xf0 ? 4U : lead >= 0xe0 ? 3U : 2U))
		conclude(filter, utf8_decode(filter->pending, filter->len, &c) && c >= 0xa0, out);
}

static void take_sequence(struct terminal_filter *filter, uint8_t byte, struct buf *out)
{
	if (byte < 0x20 || byte >= 0x7f) {
		if (byte == ESCAPE || byte == CANCEL || byte == SUBSTITUTE || byte > 0x7f)
			conclude(filter, false, out);
		if (byte != 0x7f)
			take_text(filter, byte, out);
		return;
	}
	keep(filter, (char)byte);
	bool introduces = filter->state == FILTER_ESCAPE && filter->len == 2;
	if (introduces && byte == '[')
		filter->state = FILTER_CSI;
	else if (introduces && strchr("]P_^Xk", byte))
		filter->state = FILTER_STRING;
	else if (filter->state == FILTER_CSI && byte >= 0x40)
		conclude(filter, accept_csi(filter, (char)byte), out);
	else if (filter->state == FILTER_ESCAPE && byte >= 0x30)
		conclude(filter,
			 introduces ? strchr("78=>DEHMc", byte) != NULL
				    : filter->len == 3 && strchr("()*+#", filter->pending[1]),
			 out);
}

static void take_string(struct terminal_filter *filter, uint8_t byte, struct buf *out)
{
	if (filter->state == FILTER_STRING_ESCAPE && byte == '\\') {
		conclude_string(filter, "\x1b\\", out);
	} else if (filter->state == FILTER_STRING_ESCAPE) {
		begin(filter, FILTER_ESCAPE, ESCAPE);
		take_sequence(filter, byte, out);
	} else if (byte == ESCAPE) {
		filter->state = FILTER_STRING_ESCAPE;
	} else if (byte == BELL) {
		conclude_string(filter, "\a", out);
	} else if (byte == CANCEL || byte == SUBSTITUTE || byte == '\n') {
		/* Ending at a newline keeps one orphan byte from swallowing all later output. */
		conclude(filter, false, out);
		take_text(filter, byte, out);
	} else {
		keep(filter, (char)byte);
	}
}

void terminal_filter_add(struct terminal_filter *filter, const char *bytes, size_t len,
			 struct buf *out)
{
	for (size_t i = 0; i < len; i++) {
		uint8_t byte = (uint8_t)bytes[i];
		if (filter->state == FILTER_TEXT)
			take_text(filter, byte, out);
		else if (filter->state == FILTER_CHARACTER)
			take_character(filter, byte, out);
		else if (filter->state == FILTER_ESCAPE || filter->state == FILTER_CSI)
			take_sequence(filter, byte, out);
		else
			take_string(filter, byte, out);
	}
}

void terminal_filter_restore(const struct terminal_filter *filter, struct buf *out)
{
	for (size_t i = 0; i < ARRAY_LEN(tracked_modes); i++)
		if (filter->modes_left_on >> i & 1)
			buf_printf(out, "\x1b[?%lu%c", tracked_modes[i],
				   is_usually_on(tracked_modes[i]) ? 'h' : 'l');
}

bool terminal_is_on_alternate_screen(const struct terminal_filter *filter)
{
	return filter->modes_left_on & ALTERNATE_SCREENS;
}

void terminal_filter_resume(const struct terminal_filter *filter, struct buf *out)
{
	buf_add_text(out, filter->region);
	for (size_t i = 0; i < ARRAY_LEN(tracked_modes); i++)
		if (filter->modes_left_on >> i & 1 && is_usually_on(tracked_modes[i]))
			buf_printf(out, "\x1b[?%lul", tracked_modes[i]);
}
