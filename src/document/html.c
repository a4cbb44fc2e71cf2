#include "base/text.h"
#include "document/document.h"

static const char head[] =
	"<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
	"<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
	"'unsafe-inline'\">\n"
	"<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<style>\n"
	"body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff; }\n"
	"body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; "
	"}\n"
	"h1 { font-size: 1.7rem; line-height: 1.2; }\n"
	"h2 { font-size: 1.2rem; margin-top: 2rem; border-bottom: 1px solid #c5ccd3; }\n"
	"table { border-collapse: collapse; width: 100%; font-size: .9rem; margin: .8rem 0; }\n"
	".wide { overflow-x: auto; } .long { overflow-wrap: anywhere; }\n"
	"th, td { text-align: left; vertical-align: top; padding: .25rem .5rem; min-width: 5em; }\n"
	"th, td { border-bottom: 1px solid #dde2e6; } th { background: #f1f3f5; }\n"
	".done, .todo { padding: .1rem 1rem; border-left: 5px solid #1a7f37; background: #eef8f0; "
	"}\n"
	".todo { border-color: #b42318; background: #fdf0ee; }\n"
	".bad { color: #b42318; font-weight: bold; }\n"
	"svg { width: 100%; font-size: 13px; margin: 1rem 0; } svg .name { font-weight: bold; }\n"
	"rect { fill: #f6f8fa; stroke: #57606a; } path { fill: none; stroke: #1b1f24; "
	"stroke-width: 1.5; }\n"
	"rect.wall { fill: #eaf2fb; stroke: #0a4a8f; stroke-width: 5; }\n"
	"rect.shut, path.shut { stroke: #b42318; stroke-dasharray: 5 4; } rect.shut { fill: #fff; "
	"}\n"
	".sign { display: flex; gap: 2rem; margin-top: 4rem; }\n"
	".sign span { flex: 1; border-top: 1px solid #1b1f24; }\n"
	"@media print { body { font-size: 10pt; margin: 0; max-width: none; } }\n"
	"h2 { break-after: avoid; } tr, li, svg, .sign { break-inside: avoid; }\n</style>\n";

enum {
	LINE_HEIGHT = 18,
	BOX_WIDTH = 240,
	BOX_HEIGHT = 112,
	LINES_IN_BOX = 4,
	LETTERS_IN_LINE = 29,
	LONGEST_WORD = 32
};

void html_add_text(struct buf *out, const char *text, size_t len)
{
	auto_buf struct buf plain = { 0 };
	text_add_escaped(&plain, text, len);
	for (const char *at = buf_text(&plain); *at; at++)
		if (strchr("<>&\"'", *at))
			buf_printf(out, "&#%d;", *at);
		else
			buf_add_byte(out, *at);
}

void html_add_lines(struct buf *out, const char *text, size_t len)
{
	for (const char *end = text + len; text < end;) {
		size_t part = MIN(strcspn(text, "\n\t"), (size_t)(end - text));
		html_add_text(out, text, part - (part && text_starts(text + part - 1, "\r\n")));
		text += part;
		if (text < end && *text)
			buf_add_byte(out, *text);
		text++;
	}
}

void html_printf(struct buf *out, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	for (const char *mark; (mark = strstr(format, "%s")); format = mark + 2) {
		const char *text = va_arg(arguments, const char *);
		buf_add(out, format, (size_t)(mark - format));
		html_add_text(out, text, strlen(text));
	}
	buf_add_text(out, format);
	va_end(arguments);
}

/* A line breaks within a word only if that is a long path or hash. */
static void add_words(struct buf *out, const char *text, bool may_mark)
{
	while (*text) {
		size_t len = strcspn(text, " ");
		bool is_long = may_mark && len > LONGEST_WORD;
		buf_add_text(out, is_long ? "<span class=\"long\">" : "");
		html_add_text(out, text, len);
		buf_printf(out, "%s%s", is_long ? "</span>" : "", text[len] ? " " : "");
		text += len + (text[len] != '\0');
	}
}

static void add_element(struct buf *out, const char *tag, const json_t *text)
{
	bool is_bad =
		text_equal(tag, "td") && (text_equal(json_string_value(text), "reached") ||
					  text_equal(json_string_value(text), "untested") ||
					  text_equal(json_string_value(text), "not done") ||
					  text_equal(json_string_value(text), "does not work"));
	buf_printf(out, "<%s%s>", tag, is_bad ? " class=\"bad\"" : "");
	add_words(out, json_string_value(text), !text_equal(tag, "title"));
	buf_printf(out, "</%s>", tag);
}

static void add_group(struct buf *out, const char *outer, const char *inner, const json_t *texts)
{
	if (!json_array_size(texts))
		return;
	buf_printf(out, "<%s>", outer);
	json_each(text, texts)
		add_element(out, inner, text);
	buf_printf(out, "</%s>\n", outer);
}

static void add_block(struct buf *out, const json_t *block)
{
	if (json_object_get(block, "text"))
		add_element(out, "p", json_object_get(block, "text"));
	add_group(out, "ul", "li", json_object_get(block, "items"));
	if (!json_object_get(block, "columns"))
		return;
	buf_add_text(out, "<div class=\"wide\"><table><thead>");
	add_group(out, "tr", "th", json_object_get(block, "columns"));
	buf_add_text(out, "</thead><tbody>\n");
	json_each(row, json_object_get(block, "rows"))
		add_group(out, "tr", "td", row);
	buf_add_text(out, "</tbody></table></div>\n");
}

/* The sections have each of these in full. */
static void add_label(struct buf *out, int x, int y, const char *text)
{
	size_t len = 0;
	uint32_t letter;
	for (int count = 0; text[len] && count < LETTERS_IN_LINE; count++)
		len += utf8_decode(text + len, strlen(text + len), &letter);
	const char *space = text[len] ? memrchr(text, ' ', len + 1) : NULL;
	buf_printf(out, "<text x=\"%d\" y=\"%d\">", x, y);
	html_add_text(out, text, space && space > text + len / 2 ? (size_t)(space - text) : len);
	buf_printf(out, "%s</text>\n", text[len] ? "&#8230;" : "");
}

static void add_box(struct buf *out, const json_t *picture, const char *key, const char *name,
		    const char *kind, int x, int y)
{
	const json_t *lines = json_object_get(picture, key);
	size_t count = json_array_size(lines),
	       shown = count > LINES_IN_BOX ? LINES_IN_BOX - 1 : count;
	buf_printf(out,
		   "<rect class=\"%s\" x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"6\"/>",
		   kind, x, y, BOX_WIDTH, BOX_HEIGHT);
	buf_printf(out, "<text class=\"name\" x=\"%d\" y=\"%d\">%s</text>\n", x + 12, y += 24,
		   name);
	for (size_t i = 0; i < shown; i++)
		add_label(out, x + 12, y += LINE_HEIGHT,
			  json_string_value(json_array_get(lines, i)));
	if (shown < count || !count)
		buf_printf(out,
			   count ? "<text x=\"%d\" y=\"%d\">and %zu more</text>\n"
				 : "<text x=\"%d\" y=\"%d\">none</text>\n",
			   x + 12, y + LINE_HEIGHT, count - shown);
}

static void add_picture(struct buf *out, const json_t *picture)
{
	buf_add_text(out, "<svg viewBox=\"0 0 880 420\" role=\"img\" aria-label=\"The sandbox, "
			  "what it is granted, and what it cannot reach\">\n");
	add_box(out, picture, "outside", "Outside: the supervisor", "", 320, 2);
	add_box(out, picture, "files", "Granted files", "", 2, 154);
	add_box(out, picture, "sandbox", "The sandbox", "wall", 320, 154);
	add_box(out, picture, "hosts", "Hosts, by the allowlist", "", 638, 78);
	add_box(out, picture, "brokered", "APIs, by the broker", "", 638, 230);
	add_box(out, picture, "never", "Never to be touched", "shut", 320, 306);
	buf_add_text(
		out,
		"<path d=\"M440 114V150M434 142l6 8 6-8M242 210H316M308 204l8 6-8 6"
		"M562 190H598V134H636M628 128l8 6-8 6M562 230H598V286H636M628 280l8 6-8 6\"/>\n"
		"<path class=\"shut\" d=\"M440 268V306\"/><path d=\"M432 279l16 16m0-16l-16 "
		"16\"/>\n</svg>\n");
}

static void add_todo(struct buf *out, const json_t *owner, const json_t *summary)
{
	bool is_done = json_get_bool(owner, "done");
	if (is_done && !summary)
		return;
	buf_printf(out, "<div class=\"%s\"><p><strong>%s.</strong> ", is_done ? "done" : "todo",
		   is_done ? "Done" : "Not done");
	if (summary)
		add_element(out, "span", summary);
	buf_add_text(out, "</p>");
	add_group(out, "ul", "li", json_object_get(owner, "todo"));
	buf_add_text(out, "</div>\n");
}

void document_as_html(const json_t *root, struct buf *out)
{
	json_t *picture = json_object_get(root, "picture");
	buf_add_text(out, head);
	add_element(out, "title", json_object_get(root, "title"));
	buf_add_text(out, "\n</head>\n<body>\n");
	add_element(out, "h1", json_object_get(root, "title"));
	add_todo(out, root, json_object_get(root, "summary"));
	json_each(section, json_object_get(root, "sections")) {
		if (picture && section_index == 1)
			add_picture(out, picture);
		buf_printf(out, "<section id=\"%s\">", json_get_text(section, "id"));
		add_element(out, "h2", json_object_get(section, "title"));
		add_todo(out, section, NULL);
		json_each(block, json_object_get(section, "blocks"))
			add_block(out, block);
		buf_add_text(out, "</section>\n");
	}
	if (picture)
		buf_add_text(
			out,
			"<div class=\"sign\"><span>Signed off by</span><span>Date</span></div>\n");
	buf_add_text(out, "</body>\n</html>\n");
}
