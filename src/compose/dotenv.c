/* The format of .env and of env_file. */
#include "base/text.h"
#include "compose/variables.h"

#define BLANKS " \t\r"

static const char *skip_blanks(const char *at)
{
	return at + strspn(at, BLANKS);
}

static void add_escape(struct buf *out, char letter)
{
	static const char letters[] = "abfnrtv\"\\", meanings[] = "\a\b\f\n\r\t\v\"\\";
	const char *known = strchr(letters, letter);
	if (known)
		buf_add_byte(out, meanings[known - letters]);
	else
		buf_printf(out, "%c%c", letter == '$' ? '$' : '\\', letter);
}

/* Leaves the value as interpolate takes it, so a dollar that is plain is doubled. */
static int take_quoted(const char **cursor, struct buf *out, struct error *err)
{
	const char *at = *cursor;
	char quote = *at++;
	for (; *at != quote; at++) {
		if (!*at)
			return fail(err, "a quote is not closed");
		if (*at == '\\' && at[1] && quote == '"')
			add_escape(out, *++at);
		else if (*at == '\\' && at[1] == quote)
			buf_add_byte(out, *++at);
		else if (*at == '$' && quote == '\'')
			buf_add_text(out, "$$");
		else
			buf_add_byte(out, *at);
	}
	*cursor = at + 1;
	return 0;
}

static void take_bare(const char **cursor, struct buf *out)
{
	const char *start = *cursor, *end = start;
	while (*end && *end != '\n' && !(*end == '#' && end > start && strchr(BLANKS, end[-1])))
		end++;
	*cursor = end;
	while (end > start && strchr(BLANKS, end[-1]))
		end--;
	buf_add(out, start, (size_t)(end - start));
}

static int take_assignment(struct arena *arena, const char **at, struct scope *scope,
			   variable_list *out, struct error *err)
{
	auto_buf struct buf raw = { 0 };
	if (text_starts(*at, "export ") || text_starts(*at, "export\t"))
		*at = skip_blanks(*at + strlen("export"));
	size_t len = strspn(*at, ALPHANUMERIC "_.-");
	const char *name = arena_strndup(arena, *at, len), *value = scope_get(scope, name);
	*at = skip_blanks(*at + len);
	if (len && (**at == '=' || **at == ':')) {
		*at = skip_blanks(*at + 1);
		if (**at != '"' && **at != '\'')
			take_bare(at, &raw);
		else if (take_quoted(at, &raw, err) < 0)
			return -1;
		if (!(value = interpolate(arena, scope, buf_text(&raw), err)))
			return -1;
		*at = skip_blanks(*at);
	}
	if (!len || !strchr("#\n", **at))
		return fail(err, "expected NAME=VALUE");
	if (value && !variables_put(arena, out, name, value))
		return fail(err, "there may be at most %d variables", COMPOSE_MAX_ITEMS);
	return 0;
}

int dotenv_parse(struct arena *arena, struct slice text, const variable_list *known, size_t *room,
		 variable_list *out, size_t *line, struct error *err)
{
	struct scope scope = { .first = known, .second = out };
	scope.room = room;
	*line = 1;
	if (!text.len)
		return 0;
	if (memchr(text.ptr, '\0', text.len))
		return fail(err, "it has a NUL character; save it as UTF-8");
	const char *at = arena_strndup(arena, (const char *)text.ptr, text.len);
	if (strchr(at, '\r') && !strchr(at, '\n'))
		return fail(err, "its lines end in CR alone; save it with LF or CRLF");
	for (at += text_starts(at, "\xef\xbb\xbf") ? 3 : 0; *at;) {
		const char *start = at = skip_blanks(at);
		if (!strchr("#\n", *at) && take_assignment(arena, &at, &scope, out, err) < 0)
			return -1;
		at = strchrnul(at, '\n');
		at += *at == '\n';
		for (; start < at; start++)
			*line += *start == '\n';
	}
	return 0;
}
