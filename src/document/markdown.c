#include "base/text.h"
#include "document/document.h"

/* On one line, with nothing that could make markup, a link or a further cell. */
static void add_text(struct buf *out, const json_t *value)
{
	auto_buf struct buf plain = { 0 };
	text_add_escaped(&plain, json_string_value(value), json_string_length(value));
	/* Spaces at the start would make a code block, or hide a list's mark from the check. */
	const char *start = buf_text(&plain) + strspn(buf_text(&plain), " "),
		   *after_number = start + strspn(start, DIGITS);
	for (const char *at = start; *at; at++) {
		bool is_within_word = at > start && at[1] && strchr(ALPHANUMERIC, at[-1]) &&
				      strchr(ALPHANUMERIC, at[1]);
		bool opens_block = (at == start && strchr("-+=", *at)) ||
				   (at > start && at == after_number && strchr(".)", *at) &&
				    (at[1] == ' ' || !at[1]));
		bool links = text_starts(at, "://") ||
			     (at >= start + 3 && strncasecmp(at - 3, "www.", 4) == 0);
		if (strchr("\\`*[]<>|#~&$", *at) || (*at == '_' && !is_within_word) ||
		    opens_block || links)
			buf_add_byte(out, '\\');
		buf_add_byte(out, *at);
	}
}

static void add_lines(struct buf *out, const char *start, const json_t *texts)
{
	json_each(text, texts) {
		buf_printf(out, "\n%s", start);
		add_text(out, text);
	}
	buf_add_text(out, json_array_size(texts) ? "\n" : "");
}

static void add_row(struct buf *out, const json_t *cells)
{
	json_each(cell, cells) {
		buf_add_text(out, "| ");
		add_text(out, cell);
		buf_add_byte(out, ' ');
	}
	buf_add_text(out, "|\n");
}

static void add_block(struct buf *out, const json_t *block)
{
	const json_t *columns = json_object_get(block, "columns");
	add_lines(out, "- ", json_object_get(block, "items"));
	if (json_object_get(block, "text")) {
		buf_add_byte(out, '\n');
		add_text(out, json_object_get(block, "text"));
		buf_add_byte(out, '\n');
	}
	if (!columns)
		return;
	buf_add_byte(out, '\n');
	add_row(out, columns);
	for (size_t i = 0; i < json_array_size(columns); i++)
		buf_add_text(out, "|---");
	buf_add_text(out, "|\n");
	json_each(row, json_object_get(block, "rows"))
		add_row(out, row);
}

void document_as_markdown(const json_t *root, struct buf *out)
{
	buf_add_text(out, "# ");
	add_text(out, json_object_get(root, "title"));
	buf_add_text(out, json_get_bool(root, "done") ? "\n\n**Done.** " : "\n\n**Not done.** ");
	add_text(out, json_object_get(root, "summary"));
	buf_add_byte(out, '\n');
	add_lines(out, "- [ ] ", json_object_get(root, "todo"));
	json_each(section, json_object_get(root, "sections")) {
		buf_printf(out, "\n## %s%s\n", json_get_text(section, "title"),
			   json_get_bool(section, "done") ? "" : " (not done)");
		add_lines(out, "- [ ] ", json_object_get(section, "todo"));
		json_each(block, json_object_get(section, "blocks"))
			add_block(out, block);
	}
}
