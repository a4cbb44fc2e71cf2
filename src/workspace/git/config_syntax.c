/* The syntax of git's configuration files. */
#include <ctype.h>

#include "base/text.h"
#include "wire/parser.h"
#include "workspace/git/config.h"

#define BLANKS " \t\r"

static const char *take_word(struct arena *arena, const char **at, const char *allowed)
{
	size_t len = strspn(*at, allowed);
	char *word = arena_strndup(arena, *at, len);
	for (char *letter = word; *letter; letter++)
		*letter = (char)tolower((uint8_t)*letter);
	*at += len;
	return len ? word : NULL;
}

/* [section], [section "subsection"] or [section.subsection]. *at is past the bracket. */
static const char *take_section(struct arena *arena, const char **at, const char **subsection)
{
	auto_buf struct buf quoted = { 0 };
	const char *name = take_word(arena, at, ALPHANUMERIC "-.");
	if (!name)
		return NULL;
	*subsection = strchr(name, '.') ? strchr(name, '.') + 1 : NULL;
	if (**at == ' ' || **at == '\t') {
		*at += strspn(*at, " \t");
		if (**at != '"')
			return NULL;
		for (++*at; **at != '"'; ++*at) {
			*at += **at == '\\';
			if (!**at || **at == '\n')
				return NULL;
			buf_add_byte(&quoted, **at);
		}
		++*at;
		*subsection = arena_strdup(arena, buf_text(&quoted));
	}
	if (**at != ']')
		return NULL;
	++*at;
	return arena_strndup(arena, name, strcspn(name, "."));
}

static const char *take_value(struct arena *arena, const char **at)
{
	static const char escapes[] = "nbt\\\"", meanings[] = "\n\b\t\\\"";
	auto_buf struct buf value = { 0 };
	size_t solid_len = 0;
	bool quoted = false;
	for (; **at && **at != '\n' && (quoted || !strchr("#;", **at)); ++*at) {
		char c = **at;
		if (c == '"') {
			quoted = !quoted;
		} else if (c == '\\' && (text_starts(*at, "\\\n") || text_starts(*at, "\\\r\n"))) {
			*at = strchr(*at, '\n');
		} else if (c == '\\') {
			const char *escape = *++*at ? strchr(escapes, **at) : NULL;
			if (!escape)
				return NULL;
			buf_add_byte(&value, meanings[escape - escapes]);
			solid_len = value.len;
		} else if (quoted || !strchr(BLANKS, c)) {
			buf_add_byte(&value, c);
			solid_len = value.len;
		} else if (value.len) {
			buf_add_byte(&value, ' ');
		}
	}
	return quoted ? NULL : arena_strndup(arena, buf_text(&value), solid_len);
}

/* Stops once past the limit, since a long section is repeated for each of its settings. */
static bool add_settings(struct arena *arena, const char *at, size_t limit, struct buf *out)
{
	const char *section = NULL, *subsection = NULL, *text = at, *header = at;
	at += text_starts(at, "\xef\xbb\xbf") ? 3 : 0;
	while (*(at += strspn(at, BLANKS "\n"))) {
		if (*at == '#' || *at == ';') {
			at = strchrnul(at, '\n');
			continue;
		}
		if (*at == '[') {
			header = at++;
			if (!(section = take_section(arena, &at, &subsection)))
				return false;
			continue;
		}
		const char *start = at;
		const char *name = take_word(arena, &at, ALPHANUMERIC "-"), *value = "true";
		at += strspn(at, BLANKS);
		if (*at == '=') {
			at++;
			value = take_value(arena, &at);
		} else if (*at && *at != '\n') {
			return false;
		}
		if (!section || !name || !value || out->len > limit)
			return false;
		buf_add_string(out, section);
		buf_add_string(out, name);
		buf_add_string(out, value);
		buf_add_byte(out, subsection != NULL);
		if (subsection)
			buf_add_string(out, subsection);
		buf_add_u32(out, (uint32_t)(header - text));
		buf_add_u32(out, (uint32_t)(start - text));
		buf_add_u32(out, (uint32_t)(at - text));
	}
	return true;
}

void git_config_split(struct arena *arena, struct slice file, struct buf *out)
{
	const char *text = arena_strndup(arena, (const char *)file.ptr, file.len);
	buf_add_byte(out, false);
	bool is_whole = add_settings(arena, text, parser_answer_limit(file.len), out);
	out->data[0] = (char)(is_whole && strlen(text) == file.len);
}
