/* libyaml's events to a node tree, within limits on size, depth and alias expansion. */
#include <ctype.h>
#include <yaml.h>

#include "base/json.h"
#include "base/text.h"
#include "policy/node.h"

#define NO_BREAK_SPACE "\xc2\xa0"
enum {
	MAX_ANCHORS = 1000,
	MAX_PAIRS = 10000,
	BYTES_PER_WEIGHT = 64
};

struct anchor {
	const char *name;
	struct node *node;
};

struct reader {
	struct arena *arena;
	const struct origin *origin;
	struct slice text;
	yaml_parser_t parser;
	yaml_event_t event;
	VEC(struct anchor) anchors;
	size_t weight;
	struct error *err;
};

static struct node *node_at(struct reader *reader, yaml_mark_t mark, enum node_kind kind)
{
	struct node *node = node_new(reader->arena, reader->origin, kind);
	node->line = mark.line + 1;
	node->column = mark.column + 1;
	return node;
}

static struct node *here(struct reader *reader, enum node_kind kind)
{
	return node_at(reader, reader->event.start_mark, kind);
}

static const char *noun(const struct reader *reader)
{
	return reader->origin->noun ? reader->origin->noun : "policy";
}

static int fail_encoding(struct reader *reader)
{
	yaml_mark_t mark = { 0 };
	for (size_t at = 0; at < reader->parser.problem_offset && at < reader->text.len; at++) {
		bool newline = reader->text.ptr[at] == '\n';
		mark.line += newline;
		mark.column = newline ? 0 : mark.column + 1;
	}
	return fail_at(
		node_at(reader, mark, NODE_NULL), reader->err,
		"%s; a %s is plain text, saved as UTF-8, or as UTF-16 with a byte order mark",
		reader->parser.problem, noun(reader));
}

/* As in [a.{c,h}] and {a,b}.txt, where YAML takes a part of a pattern for its own. */
static bool is_at_bracket(const struct reader *reader)
{
	const uint8_t *text = reader->text.ptr;
	size_t at = reader->parser.problem_mark.index;
	return at && at < reader->text.len && !isspace(text[at - 1]) &&
	       (text[at] == '{' || text[at] == '[' || text[at - 1] == '}' || text[at - 1] == ']');
}

/* A value can be the parent proxy's URL, whose password must not stay in freed memory. */
static void delete_event(yaml_event_t *event)
{
	if (event->type == YAML_SCALAR_EVENT)
		explicit_bzero(event->data.scalar.value, event->data.scalar.length);
	yaml_event_delete(event);
}

/* Only the part that the text can have filled, since touching the rest costs page faults. */
static void wipe_buffer(void *start, void *end, size_t text_len)
{
	size_t size = (size_t)((char *)end - (char *)start);
	explicit_bzero(start, MIN(size, 2 * text_len));
}

static int next_event(struct reader *reader)
{
	yaml_parser_t *parser = &reader->parser;
	delete_event(&reader->event);
	if (yaml_parser_parse(parser, &reader->event))
		return 0;
	if (parser->error == YAML_READER_ERROR)
		return fail_encoding(reader);
	const char *problem = parser->problem ? parser->problem : "out of memory";
	const char *context = parser->context ? parser->context : "";
	int next = parser->buffer.pointer ? *parser->buffer.pointer : 0;
	const char *hint = "";
	if (next == '\t' || strstr(problem, "tab character"))
		hint = "; indent with spaces, not tabs";
	else if (next == '`')
		hint = arena_printf(reader->arena, "; remove the ``` lines around the %s",
				    noun(reader));
	else if (memmem(reader->text.ptr, reader->text.len, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)))
		hint = "; the text has no-break spaces, as a web page's does: retype them";
	else if (strstr(context, "alias"))
		hint = "; put a value that starts with * in quotes";
	else if (strstr(problem, "Unicode character escape"))
		hint = "; type the character itself, or write it like \\U0001F680";
	else if (strstr(context, "quoted scalar") && strstr(problem, "escape"))
		hint = "; use single quotes around a backslash";
	else if (is_at_bracket(reader))
		hint = "; put a value that has braces or brackets in quotes";
	return fail_at(node_at(reader, parser->problem_mark, NODE_NULL), reader->err,
		       "not valid YAML: %s%s%s%s", problem, *context ? " " : "", context, hint);
}

static int add_weight(struct reader *reader, size_t weight)
{
	reader->weight += weight;
	if (reader->weight <= POLICY_MAX_NODES)
		return 0;
	return fail_at(here(reader, NODE_NULL), reader->err,
		       "the %s has more than %d values once its aliases are expanded", noun(reader),
		       POLICY_MAX_NODES);
}

static int check_depth(struct reader *reader, size_t depth)
{
	if (depth <= POLICY_MAX_DEPTH)
		return 0;
	return fail_at(here(reader, NODE_NULL), reader->err,
		       "the %s is nested more than %d levels deep", noun(reader), POLICY_MAX_DEPTH);
}

static int read_alias(struct reader *reader, size_t depth, struct node **out)
{
	const char *name = (const char *)reader->event.data.alias.anchor;
	*out = NULL;
	vec_each(anchor, &reader->anchors)
		if (text_equal(anchor->name, name))
			*out = anchor->node;
	if (!*out)
		return fail_at(
			here(reader, NODE_NULL), reader->err,
			"*%s is an alias of nothing; put a value that starts with * in quotes",
			name);
	return check_depth(reader, depth + (*out)->height) < 0 ? -1
							       : add_weight(reader, (*out)->weight);
}

static int read_scalar(struct reader *reader, struct node *node)
{
	const char *value = (const char *)reader->event.data.scalar.value;
	size_t len = reader->event.data.scalar.length;
	if (memchr(value, '\0', len))
		return fail_at(node, reader->err, "a value cannot hold a NUL character");
	node->text = arena_strndup(reader->arena, value, len);
	node->quoted = reader->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE ||
		       reader->event.data.scalar.tag;
	if (!node->quoted && (!len || text_equal(value, "~") || !strcasecmp(value, "null")))
		node->kind = NODE_NULL;
	/* A word processor's quotes would become part of a pattern, which then matches nothing. */
	if (!node->quoted && (text_starts(value, "\u201c") || text_starts(value, "\u2018")))
		return fail_at(node, reader->err, "%s is in curly quotes; use straight ones",
			       value);
	if (!node->quoted &&
	    (text_starts(value, NO_BREAK_SPACE) || text_ends(value, NO_BREAK_SPACE)))
		return fail_at(node, reader->err,
			       "'%s' starts or ends with a no-break space; retype it", value);
	node->weight += len / BYTES_PER_WEIGHT;
	return add_weight(reader, len / BYTES_PER_WEIGHT);
}

static int read_node(struct reader *reader, size_t depth, struct node **out);

static int read_child(struct reader *reader, struct node *parent, size_t depth, struct node **out)
{
	if (read_node(reader, depth, out) < 0)
		return -1;
	parent->weight += (*out)->weight;
	if ((*out)->height >= parent->height)
		parent->height = (*out)->height + 1;
	return next_event(reader);
}

static int read_list(struct reader *reader, struct node *list, size_t depth)
{
	if (check_depth(reader, depth) < 0 || next_event(reader) < 0)
		return -1;
	while (reader->event.type != YAML_SEQUENCE_END_EVENT) {
		struct node *item;
		if (read_child(reader, list, depth, &item) < 0)
			return -1;
		vec_push(reader->arena, &list->items, item);
	}
	return 0;
}

/* `<<: *base` supplies the keys that the mapping does not state itself. */
static int merge_one(struct reader *reader, struct node *map, const struct node *base)
{
	if (base->kind != NODE_MAP)
		return fail_at(base, reader->err, "<< takes a mapping, or a list of them");
	vec_each(pair, &base->pairs) {
		if (node_get(map, pair->key->text))
			continue;
		if (map->pairs.len >= MAX_PAIRS)
			return fail_at(map, reader->err, "a mapping may have at most %d keys",
				       MAX_PAIRS);
		vec_push(reader->arena, &map->pairs, *pair);
	}
	return 0;
}

/* In a list, the earlier mapping wins. */
static int merge(struct reader *reader, struct node *map, const struct node *base)
{
	if (base->kind != NODE_LIST)
		return merge_one(reader, map, base);
	vec_each(item, &base->items)
		if (merge_one(reader, map, *item) < 0)
			return -1;
	return 0;
}

static int read_map(struct reader *reader, struct node *map, size_t depth)
{
	const struct node *base = NULL;
	json_auto_t *keys = must_have(json_object());
	if (check_depth(reader, depth) < 0 || next_event(reader) < 0)
		return -1;
	while (reader->event.type != YAML_MAPPING_END_EVENT) {
		struct pair pair;
		if (read_child(reader, map, depth, &pair.key) < 0 ||
		    read_child(reader, map, depth, &pair.value) < 0)
			return -1;
		if (pair.key->kind != NODE_TEXT)
			return fail_at(pair.key, reader->err, "a key must be a word, not %s",
				       node_kind_name(pair.key));
		bool merges = !pair.key->quoted && text_equal(pair.key->text, "<<");
		if (merges ? base != NULL : !json_add_once(keys, pair.key->text))
			return fail_at(pair.key, reader->err, "the key '%s' is repeated",
				       pair.key->text);
		if (map->pairs.len >= MAX_PAIRS)
			return fail_at(pair.key, reader->err, "a mapping may have at most %d keys",
				       MAX_PAIRS);
		if (merges)
			base = pair.value;
		else
			vec_push(reader->arena, &map->pairs, pair);
	}
	return base ? merge(reader, map, base) : 0;
}

/* Starts at the node's first event and stops at its last. */
static int read_node(struct reader *reader, size_t depth, struct node **out)
{
	const yaml_event_t *event = &reader->event;
	if (event->type == YAML_ALIAS_EVENT)
		return read_alias(reader, depth, out);

	bool scalar = event->type == YAML_SCALAR_EVENT;
	bool list = event->type == YAML_SEQUENCE_START_EVENT;
	const yaml_char_t *anchor = scalar ? event->data.scalar.anchor
				    : list ? event->data.sequence_start.anchor
					   : event->data.mapping_start.anchor;
	const char *tag = (const char *)(scalar ? event->data.scalar.tag
					 : list ? event->data.sequence_start.tag
						: event->data.mapping_start.tag);
	const char *name = anchor ? arena_strdup(reader->arena, (const char *)anchor) : NULL;
	struct node *node = *out = here(reader, scalar ? NODE_TEXT : list ? NODE_LIST : NODE_MAP);
	if (tag && !text_equal(tag, YAML_STR_TAG))
		return fail_at(
			node, reader->err,
			"the tag %s has no meaning here; put a value that starts with ! in quotes",
			tag);
	if (add_weight(reader, 1) < 0 || (scalar ? read_scalar(reader, node)
					  : list ? read_list(reader, node, depth + 1)
						 : read_map(reader, node, depth + 1)) < 0)
		return -1;
	if (name && reader->anchors.len >= MAX_ANCHORS)
		return fail_at(node, reader->err, "a %s may have at most %d anchors", noun(reader),
			       MAX_ANCHORS);
	if (name)
		vec_push(reader->arena, &reader->anchors, (struct anchor){ name, node });
	return 0;
}

static int read_stream(struct reader *reader, struct node **root)
{
	*root = node_new(reader->arena, reader->origin, NODE_NULL);
	do {
		struct node *document;
		if (next_event(reader) < 0)
			return -1;
		if (reader->event.type != YAML_DOCUMENT_START_EVENT)
			continue;
		if (next_event(reader) < 0 || read_node(reader, 0, &document) < 0)
			return -1;
		if (document->kind != NODE_NULL && (*root)->kind != NODE_NULL)
			return fail_at(document, reader->err,
				       "a second document starts here; a %s is one document",
				       noun(reader));
		if (document->kind != NODE_NULL)
			*root = document;
	} while (reader->event.type != YAML_STREAM_END_EVENT);
	return 0;
}

struct node *node_parse(struct arena *arena, const struct origin *origin, struct slice text,
			struct error *err)
{
	struct reader reader = { .arena = arena, .origin = origin, .text = text, .err = err };
	auto_buf struct buf respelt = { 0 };
	if (json_as_yaml(text, &respelt))
		text = slice_of(&respelt);
	reader.text = text;
	must_have(yaml_parser_initialize(&reader.parser) ? &reader : NULL);
	yaml_parser_set_input_string(&reader.parser, text.ptr, text.len);
	struct node *root;
	int status = read_stream(&reader, &root);
	delete_event(&reader.event);
	wipe_buffer(reader.parser.raw_buffer.start, reader.parser.raw_buffer.end, text.len);
	wipe_buffer(reader.parser.buffer.start, reader.parser.buffer.end, text.len);
	if (respelt.len)
		explicit_bzero(respelt.data, respelt.len);
	yaml_parser_delete(&reader.parser);
	return status < 0 ? NULL : root;
}
