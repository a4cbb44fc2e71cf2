#include "document/document.h"

static json_t *last_block(const struct document *document)
{
	const json_t *blocks = json_object_get(document->section, "blocks");
	return json_array_get(blocks, json_array_size(blocks) - 1);
}

static void add_block(struct document *document, json_t *block)
{
	json_push(json_object_get(document->section, "blocks"), block);
}

void document_section(struct document *document, const char *id, const char *title)
{
	document->section = json_pack("{sssssbs[]s[]}", "id", id, "title", title, "done", true,
				      "todo", "blocks");
	json_push(json_object_get(document->root, "sections"), document->section);
}

void document_text(struct document *document, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	add_block(document,
		  json_pack("{so}", "text",
			    json_text(arena_vprintf(document->arena, format, arguments))));
	va_end(arguments);
}

void document_item(struct document *document, const char *format, ...)
{
	va_list arguments;
	if (!json_object_get(last_block(document), "items"))
		add_block(document, json_pack("{s[]}", "items"));
	va_start(arguments, format);
	json_push(json_object_get(last_block(document), "items"),
		  json_text(arena_vprintf(document->arena, format, arguments)));
	va_end(arguments);
}

void document_todo(struct document *document, const char *format, ...)
{
	json_t *const owners[] = { document->root, document->section };
	va_list arguments;
	va_start(arguments, format);
	json_auto_t *text = json_text(arena_vprintf(document->arena, format, arguments));
	va_end(arguments);
	array_each(owner, owners) {
		json_push(json_object_get(*owner, "todo"), json_incref(text));
		json_put(*owner, "done", json_false());
	}
}

static json_t *texts_up_to_null(const char *const *texts)
{
	size_t count = 0;
	while (texts[count])
		count++;
	return json_texts(texts, count);
}

void document_add_table(struct document *document, const char *const *columns)
{
	add_block(document, json_pack("{sos[]}", "columns", texts_up_to_null(columns), "rows"));
}

void document_add_row(struct document *document, const char *const *cells)
{
	json_push(json_object_get(last_block(document), "rows"), texts_up_to_null(cells));
}
