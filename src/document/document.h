/*
 * A document is JSON: a title, `todo`, and sections of blocks. A block is {text}, {items} or
 * {columns, rows}. All of it is plain text, which each format escapes.
 */
#pragma once

#include "base/error.h"
#include "base/json.h"

struct document {
	struct arena *arena;
	json_t *root;
	json_t *section; /* that is being written */
};

void document_section(struct document *document, const char *id, const char *title);
void document_text(struct document *document, const char *format, ...) PRINTF_LIKE(2, 3);
/* Goes on with the list that ends the section, or starts one. */
void document_item(struct document *document, const char *format, ...) PRINTF_LIKE(2, 3);
/* What the operator has yet to do. The section and the document are then not done. */
void document_todo(struct document *document, const char *format, ...) PRINTF_LIKE(2, 3);
void document_add_table(struct document *document, const char *const *columns);
void document_add_row(struct document *document, const char *const *cells);
#define document_table(document, ...) \
	document_add_table(document, (const char *[]){ __VA_ARGS__, NULL })
#define document_row(document, ...) \
	document_add_row(document, (const char *[]){ __VA_ARGS__, NULL })

void document_as_markdown(const json_t *root, struct buf *out);
/* One page that loads nothing. With a `picture` in root, it draws that and a line to sign. */
void document_as_html(const json_t *root, struct buf *out);

/* Text as text. The first spells out every control character, and the second keeps lines and tabs.
 */
void html_add_text(struct buf *out, const char *text, size_t len);
void html_add_lines(struct buf *out, const char *text, size_t len);
/* The format is markup. It takes only %s, whose text is escaped. */
void html_printf(struct buf *out, const char *format, ...) PRINTF_LIKE(2, 3);
