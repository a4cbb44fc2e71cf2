#include "programs/doctor/toml.h"

#include "base/text.h"

enum {
	MAX_DEPTH = 8,
	MAX_KEY_PARTS = 8
};

static int peek(const struct slice *in)
{
	return in->len ? in->ptr[0] : 0;
}

static bool is_at(const struct slice *in, const char *letters)
{
	return peek(in) && strchr(letters, peek(in));
}

static bool take(struct slice *in, const char *word)
{
	size_t len = strlen(word);
	return in->len >= len && memcmp(in->ptr, word, len) == 0 && slice_skip(in, len);
}

static struct slice take_run(struct slice *in, const char *letters)
{
	struct slice run = { in->ptr };
	for (; is_at(in, letters); slice_skip(in, 1))
		run.len++;
	return run;
}

/* Whether only a comment, if anything, was left of the line. */
static bool take_line_end(struct slice *in)
{
	take_run(in, " \t");
	if (take(in, "#"))
		while (peek(in) && !is_at(in, "\r\n"))
			slice_skip(in, 1);
	return !in->len || take(in, "\n") || take(in, "\r\n");
}

static void skip_blank_lines(struct slice *in)
{
	while (in->len && take_line_end(in))
		;
}

static bool take_escape(struct slice *in, uint8_t *letter)
{
	static const char names[] = "btnfr\"\\", meanings[] = "\b\t\n\f\r\"\\";
	if (!is_at(in, names))
		return false;
	*letter = (uint8_t)meanings[strchr(names, peek(in)) - names];
	return slice_skip(in, 1);
}

static json_t *take_string(struct slice *in)
{
	auto_buf struct buf text = { 0 };
	uint8_t quote, letter;
	if (!slice_take_u8(in, &quote))
		return NULL;
	while (peek(in) && !is_at(in, "\r\n") && slice_take_u8(in, &letter)) {
		if (letter == quote)
			return json_string(buf_text(&text));
		if (letter == '\\' && quote == '"' && !take_escape(in, &letter))
			break;
		buf_add_byte(&text, letter);
	}
	return NULL;
}

static json_t *take_name(struct slice *in)
{
	if (is_at(in, "\"'"))
		return take_string(in);
	struct slice name = take_run(in, ALPHANUMERIC "_-");
	return name.len ? json_stringn((const char *)name.ptr, name.len) : NULL;
}

/* Makes it if it is missing. An array of tables stands for its last. */
static json_t *table_within(json_t *table, const char *name)
{
	if (!json_object_get(table, name))
		json_put(table, name, json_object());
	json_t *found = json_object_get(table, name);
	if (json_array_size(found))
		found = json_array_get(found, json_array_size(found) - 1);
	return json_is_object(found) ? found : NULL;
}

/* Returns the last part of a dotted key, and moves *table to where that belongs. */
static json_t *take_key(struct slice *in, json_t **table)
{
	for (int parts = 0; *table && parts < MAX_KEY_PARTS; parts++) {
		take_run(in, " \t");
		json_auto_t *name = take_name(in);
		take_run(in, " \t");
		if (!name || !take(in, "."))
			return json_incref(name);
		*table = table_within(*table, json_string_value(name));
	}
	return NULL;
}

static json_t *take_value(struct slice *in, int depth);

static bool take_pair(struct slice *in, json_t *table, int depth)
{
	json_auto_t *name = take_key(in, &table);
	if (!name || json_object_get(table, json_string_value(name)) || !take(in, "="))
		return false;
	take_run(in, " \t");
	return json_object_set_new(table, json_string_value(name), take_value(in, depth)) == 0;
}

/* The rest of an array, or of a table in braces. */
static json_t *take_items(struct slice *in, json_t *empty, const char *end, int depth)
{
	json_auto_t *items = empty;
	for (bool may_follow = true; depth < MAX_DEPTH; may_follow = take(in, ",")) {
		skip_blank_lines(in);
		if (take(in, end))
			return json_incref(items);
		if (!may_follow ||
		    !(json_is_array(items)
			      ? json_array_append_new(items, take_value(in, depth + 1)) == 0
			      : take_pair(in, items, depth + 1)))
			break;
		skip_blank_lines(in);
	}
	return NULL;
}

static json_t *take_value(struct slice *in, int depth)
{
	if (is_at(in, "\"'"))
		return take_string(in);
	if (take(in, "["))
		return take_items(in, json_array(), "]", depth);
	if (take(in, "{"))
		return take_items(in, json_object(), "}", depth);
	if (take(in, "true"))
		return json_true();
	if (take(in, "false"))
		return json_false();
	return is_at(in, DIGITS "+-") && take_run(in, ALPHANUMERIC "+-_.:").len ? json_null()
										: NULL;
}

/* After its first bracket. Returns the table that the lines below it fill. */
static json_t *take_header(struct slice *in, json_t *table)
{
	bool is_list = take(in, "[");
	json_auto_t *key = take_key(in, &table);
	const char *name = json_string_value(key);
	if (!name || !take(in, is_list ? "]]" : "]"))
		return NULL;
	if (is_list && !json_object_get(table, name))
		json_put(table, name, json_array());
	json_t *known = json_object_get(table, name);
	if (is_list != json_is_array(known))
		return NULL;
	if (is_list)
		json_push(known, json_object());
	return table_within(table, name);
}

json_t *toml_parse(struct slice text, struct error *err)
{
	json_auto_t *all = json_object();
	json_t *table = all;
	struct slice in = text, line;
	for (skip_blank_lines(&in); in.len; skip_blank_lines(&in)) {
		if (take(&in, "["))
			table = take_header(&in, all);
		else if (!take_pair(&in, table, 0))
			table = NULL;
		if (table && take_line_end(&in))
			continue;
		size_t number = 1;
		for (text.len -= in.len; slice_take_until(&text, '\n', &line);)
			number++;
		error_format(err, 0, "line %zu is not TOML that cordon reads", number);
		return NULL;
	}
	return json_incref(all);
}
