#include "compose/reader.h"

#include <limits.h>
#include <stdio.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/keys.h"

static struct finding finding_at(const struct reader *reader, const struct node *place,
				 const char *text)
{
	return (struct finding){ place, reader->service ? reader->service->name : NULL, reader->key,
				 text };
}

void refuse(struct reader *reader, const struct node *place, const char *format, ...)
{
	char text[sizeof(struct error)];
	va_list args;
	va_start(args, format);
	vsnprintf(text, sizeof text, format, args);
	va_end(args);
	project_refuse(reader->arena, reader->project,
		       finding_at(reader, place, arena_strdup(reader->arena, text)));
}

void announce(struct reader *reader, const struct node *place, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	const char *text = arena_vprintf(reader->arena, format, args);
	va_end(args);
	project_announce(reader->arena, reader->project, finding_at(reader, place, text));
}

bool is_kind(struct reader *reader, const struct node *node, enum node_kind kind)
{
	if (!node || node->kind == NODE_NULL)
		return false;
	if (node->kind != kind)
		refuse(reader, node, "expected %s, found %s",
		       node_kind_name(&(struct node){ .kind = kind }), node_kind_name(node));
	else if (node->items.len + node->pairs.len > COMPOSE_MAX_ITEMS)
		refuse(reader, node, "it may have at most %d entries", COMPOSE_MAX_ITEMS);
	else
		return true;
	return false;
}

const char *text_of(struct reader *reader, const struct node *node)
{
	struct scope scope = { .first = &reader->variables, .room = &reader->room };
	struct error err;
	if (!is_kind(reader, node, NODE_TEXT))
		return NULL;
	const char *text = interpolate(reader->arena, &scope, node->text, &err);
	if (!text)
		refuse(reader, node, "%s", err.text);
	vec_each(name, &scope.unset) {
		if (list_has(&reader->unset, *name) || reader->unset.len > COMPOSE_MAX_FINDINGS)
			continue;
		vec_push(reader->arena, &reader->unset, *name);
		announce(reader, node, "%s is not set, so it is blank; --env %s=VALUE sets it",
			 *name, *name);
	}
	return text;
}

const char *word_of(struct reader *reader, const struct node *node)
{
	const char *text = text_of(reader, node);
	return text && *text ? text : NULL;
}

string_list texts_of(struct reader *reader, const struct node *node)
{
	string_list texts = { 0 };
	if (!is_kind(reader, node, NODE_LIST))
		return texts;
	vec_each(item, &node->items) {
		const char *text = text_of(reader, *item);
		if ((*item)->kind == NODE_NULL)
			refuse(reader, *item, "an entry is empty; put it in quotes");
		vec_push(reader->arena, &texts, text ? text : "");
	}
	return texts;
}

static bool is_among(const char *words, const char *word)
{
	for (size_t len; words && (len = strcspn(words, " ")); words += len + (words[len] == ' '))
		if (len == strlen(word) && !strncasecmp(words, word, len))
			return true;
	return false;
}

bool flag_of(struct reader *reader, const struct node *node)
{
	const char *text = word_of(reader, node);
	if (text && !is_among("true yes on y false no off n", text))
		refuse(reader, node, "expected true or false, found '%s'", text);
	return text && is_among("true yes on y", text);
}

static bool is_harmless(struct reader *reader, const struct field *field, const struct node *node)
{
	if (node->kind != NODE_TEXT)
		return !node->items.len && !node->pairs.len;
	const char *text = word_of(reader, node);
	return !text || is_among(field->harmless, text);
}

static void read_field(struct reader *reader, const struct field *field, const struct pair *pair)
{
	if (field->read)
		field->read(reader, pair->value);
	else if (field->refusal && !is_harmless(reader, field, pair->value))
		refuse(reader, pair->key, "%s", field->refusal);
	else if (field->notice && !is_harmless(reader, field, pair->value))
		announce(reader, pair->key, "%s", field->notice);
}

static void check_known(struct reader *reader, const struct node *key, const struct field *fields)
{
	struct spelling spelling = { .word = key->text };
	for (const struct field *field = fields; field->name; field++)
		if (text_equal(field->name, key->text))
			return;
	if (text_starts(key->text, "x-"))
		return;
	for (const struct field *field = fields; field->name; field++)
		spelling_consider(&spelling, field->name);
	if (spelling.nearest)
		refuse(reader, key, "unknown key; did you mean '%s'?", spelling.nearest);
	else
		refuse(reader, key, "cordon does not know this key");
}

static const char *key_below(struct reader *reader, const char *outer, const struct pair *pair)
{
	return arena_printf(reader->arena, "%s%s%.64s", outer, *outer ? "." : "", pair->key->text);
}

void read_fields(struct reader *reader, const struct node *map, const struct field *fields)
{
	const char *outer = reader->key;
	if (!is_kind(reader, map, NODE_MAP))
		return;
	vec_each(pair, &map->pairs) {
		reader->key = key_below(reader, outer, pair);
		check_known(reader, pair->key, fields);
	}
	for (const struct field *field = fields; field->name; field++) {
		vec_each(pair, &map->pairs) {
			if (!text_equal(pair->key->text, field->name) ||
			    pair->value->kind == NODE_NULL)
				continue;
			reader->key = key_below(reader, outer, pair);
			read_field(reader, field, pair);
		}
	}
	reader->key = outer;
}

void read_each(struct reader *reader, const struct node *node, field_reader *read)
{
	if (node->kind == NODE_TEXT)
		read(reader, node);
	else if (is_kind(reader, node, NODE_LIST))
		vec_each(item, &node->items)
			read(reader, *item);
}

static void put_variable(struct reader *reader, const struct node *place, const char *name,
			 const char *value, variable_list *out)
{
	value = value ? value : variables_get(&reader->variables, name);
	if (!text_only(name, ALPHANUMERIC "_.-") || strchr(DIGITS, name[0]))
		refuse(reader, place, "'%.64s' is not a variable's name", name);
	else if (value && !variables_put(reader->arena, out, name, value))
		refuse(reader, place, "there may be at most %d variables", COMPOSE_MAX_ITEMS);
}

void read_variables(struct reader *reader, const struct node *node, variable_list *out)
{
	if (!is_kind(reader, node, node->kind == NODE_MAP ? NODE_MAP : NODE_LIST))
		return;
	vec_each(pair, &node->pairs)
		put_variable(reader, pair->key, pair->key->text, text_of(reader, pair->value), out);
	vec_each(item, &node->items) {
		const char *text = word_of(reader, *item);
		if (!text)
			continue;
		size_t len = strcspn(text, "=");
		put_variable(reader, *item, arena_strndup(reader->arena, text, len),
			     text[len] ? text + len + 1 : NULL, out);
	}
}

const char *host_path_of(struct reader *reader, const struct node *place, const char *text)
{
	if (!text)
		return NULL;
	if (strlen(text) >= PATH_MAX)
		refuse(reader, place, "a path may have at most %d bytes", PATH_MAX - 1);
	else if (text[0] == '~')
		refuse(reader, place, "%s is in the operator's home, which the file cannot name",
		       text);
	else
		return path_clean(reader->arena, reader->folder, text);
	return NULL;
}

const char *inside_path_of(struct reader *reader, const struct node *place, const char *text)
{
	const char *path = NULL;
	struct error err;
	if (text && read_inside_path(reader->arena, text, &path, &err) < 0)
		refuse(reader, place, "%s", err.text);
	return path;
}

bool load_file(struct reader *reader, const struct node *place, const char *path, bool is_optional,
	       struct buf *out)
{
	struct error err = { 0 };
	if (reader->files >= COMPOSE_MAX_FILES) {
		refuse(reader, place, "a project may read at most %d files", COMPOSE_MAX_FILES);
		return false;
	}
	bool is_read = reader->input->read(reader->input->user, path, out, &err) == 0;
	reader->files += is_read;
	if (!is_read && !(is_optional && err.code == ENOENT))
		refuse(reader, place, "%s", err.text);
	return is_read;
}

void load_variables(struct reader *reader, const struct node *place, const char *path,
		    bool is_optional, variable_list *out)
{
	auto_buf struct buf text = { 0 };
	struct error err;
	size_t line;
	if (path && !path_within(reader->folder, path))
		refuse(reader, place, "%s is outside the file's folder", path);
	else if (path && load_file(reader, place, path, is_optional, &text) &&
		 dotenv_parse(reader->arena, slice_of(&text), &reader->variables, &reader->room,
			      out, &line, &err) < 0)
		refuse(reader, place, "%s:%zu: %s", path, line, err.text);
}
