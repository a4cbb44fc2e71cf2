#include "policy/pattern_spelling.h"

#include "base/path.h"
#include "base/text.h"

#define BLANKS " \t\r\n"

/* A copy in which no escaped character has a meaning. */
static const char *without_escapes(struct arena *arena, const char *text)
{
	char *plain = arena_strdup(arena, text);
	for (char *at = plain; (at = strchr(at, '\\')) && at[1]; at += 2)
		at[1] = at[1] == '.' ? '.' : '_';
	return plain;
}

static const char *trimmed(struct arena *arena, const char *text)
{
	text += strspn(text, BLANKS);
	const char *plain = without_escapes(arena, text);
	size_t len = strlen(text);
	while (len && strchr(BLANKS, plain[len - 1]))
		len--;
	bool is_quoted = len > 2 && strchr("'\"", plain[0]) && plain[len - 1] == plain[0];
	return arena_strndup(arena, text + is_quoted, is_quoted ? len - 2 : len);
}

static const char *from_regex(struct arena *arena, const char *text)
{
	auto_buf struct buf out = { 0 };
	const char *plain = without_escapes(arena, text);
	bool is_anchored = text_ends(plain, "$");
	if (plain[0] != '^' && !is_anchored && !strstr(plain, "\\.") && !strstr(plain, ".+"))
		return text;
	if (text_starts(text, "\\.") && is_anchored)
		buf_add_byte(&out, '*');
	for (size_t i = plain[0] == '^', end = strlen(text) - is_anchored; i < end; i++) {
		bool is_any = plain[i] == '.' && plain[i + 1] && strchr("*+", plain[i + 1]);
		i += is_any || text_starts(plain + i, "\\.");
		buf_add_byte(&out, is_any ? '*' : text[i]);
	}
	return arena_strdup(arena, buf_text(&out));
}

/* (a|b), @(a|b), [a,b], {a|b}, {a, b}, .{a} and {1..3}. Returns how much it has respelt. */
static size_t add_group(const char *text, const char *plain, struct buf *out)
{
	static const char openers[] = "([{", closers[] = ")]}";
	size_t start = strchr("@+", plain[0]) && plain[1] == '(' ? 2 : 1;
	const char *opener = strchr(openers, plain[start - 1]);
	size_t len = opener ? strcspn(plain + start, "()[]{}") : 0;
	if (!opener || plain[start + len] != closers[opener - openers])
		return 0;
	bool is_choice = strcspn(plain + start, ",|") < len;
	if (*opener == '{' && len == 4 && text_starts(plain + 2, "..")) {
		buf_printf(out, "[%c-%c]", text[1], text[4]);
	} else if (is_choice) {
		buf_add_byte(out, '{');
		for (size_t i = start; i < start + len; i++) {
			bool is_comma = strchr(",|", plain[i]);
			buf_add_byte(out, is_comma ? ',' : text[i]);
			i += is_comma ? strspn(plain + i + 1, " ") : 0;
		}
		buf_add_byte(out, '}');
	} else if (start == 2 || (*opener == '{' && text_ends(buf_text(out), "."))) {
		buf_add(out, text + start, len);
	} else {
		return 0;
	}
	return start + len + 1;
}

static bool separates(const char *plain)
{
	return strchr(",;|\n", plain[0]) || (plain[0] == ' ' && plain[1] && strchr("*.", plain[1]));
}

static const char *respelt(struct arena *arena, const char *text)
{
	auto_buf struct buf out = { 0 };
	const char *plain = without_escapes(arena, text);
	bool is_list = false;
	for (size_t i = 0, depth = 0, taken; text[i]; i += taken) {
		if ((taken = add_group(text + i, plain + i, &out)))
			continue;
		taken = 1;
		if (!depth && separates(plain + i)) {
			is_list = true;
			buf_add_byte(&out, ',');
			taken += strspn(plain + i + 1, BLANKS);
		} else if (plain[i] == '\\' &&
			   (!text[i + 1] || strchr(ALPHANUMERIC, text[i + 1]))) {
			buf_add_byte(&out, '/');
		} else if (text_starts(plain + i, "/**") && !strchr("/*,}", plain[i + 3])) {
			buf_add_text(&out, "/**/");
			taken = 2;
		} else {
			depth += plain[i] == '{';
			depth -= plain[i] == '}' && depth;
			buf_add_byte(&out, text[i]);
		}
	}
	return arena_printf(arena, is_list ? "{%s}" : "%s", buf_text(&out));
}

static bool is_balanced(const char *plain, char opener, char closer)
{
	int depth = 0;
	for (; *plain; plain++)
		depth += (*plain == opener) - (*plain == closer);
	return depth == 0;
}

/* As in the shell's {1..10}. */
static bool has_range(const char *plain)
{
	for (const char *at = plain; (at = strchr(at, '{')); at++) {
		const char *dots = at + 1 + strspn(at + 1, DIGITS);
		if (dots > at + 1 && text_starts(dots, ".."))
			return true;
	}
	return false;
}

int pattern_check_spelling(struct arena *arena, const char *text, struct error *err)
{
	if (strlen(text) > PATTERN_MAX_LEN)
		return fail(err, "a pattern may have at most %d bytes", PATTERN_MAX_LEN);
	const char *plain = without_escapes(arena, text), *dollar = strchr(plain, '$');
	const char *slash = strchr(text, '/');
	if (plain[0] == '!' || strstr(plain, "!("))
		return fail(err,
			    "'%s': a pattern cannot be negated; put exceptions in workspace.show "
			    "or workspace.unprotect",
			    text);
	if ((plain[0] == '~' && (slash || !plain[1])) ||
	    (dollar && dollar[1] && strchr(UPPER_CASE "{(", dollar[1])))
		return fail(err,
			    "'%s': ~ and variables are not expanded, and a pattern starts at the "
			    "top of the workspace or mount; write the path from there, or just "
			    "'%s' for any depth, or '%s' for that very name",
			    text, slash && *path_name(text) ? path_name(text) : "NAME",
			    pattern_escape(arena, text));
	const char *meant = respelt(arena, from_regex(arena, trimmed(arena, text)));
	if (!is_balanced(plain, '{', '}') || !is_balanced(plain, '[', ']'))
		return fail(err,
			    "'%s' has a bracket or brace without its partner; put the whole "
			    "pattern in quotes, or write '%s' for that very name",
			    text, pattern_escape(arena, text));
	if (!text_equal(meant, text))
		return fail(err,
			    "'%s' would not match as meant; write '%s', or '%s' for that very name",
			    text, meant, pattern_escape(arena, text));
	if (has_range(plain))
		return fail(err,
			    "'%s': a range is not expanded; list each number, as in {9,10,11}, or "
			    "write '%s' for that very name",
			    text, pattern_escape(arena, text));
	return 0;
}

static void add_item(struct buf *list, const char *text)
{
	bool is_plain = text_only(text, ALPHANUMERIC "/._-");
	buf_printf(list, "%s%s", list->len ? ", " : "", is_plain ? "" : "'");
	for (; *text; text++)
		buf_printf(list, *text == '\'' ? "%c'" : "%c", *text);
	buf_add_text(list, is_plain ? "" : "'");
}

/* --set replaces a list, so the flag repeats what is in it. */
const char *pattern_flag(struct arena *arena, const char *key, const pattern_list *patterns,
			 const char *const *paths, size_t count)
{
	auto_buf struct buf list = { 0 };
	vec_each(pattern, patterns)
		add_item(&list, pattern->text);
	for (size_t i = 0; i < count; i++)
		add_item(&list, pattern_escape(arena, paths[i]));
	const char *value = arena_printf(
		arena, strpbrk(buf_text(&list), ",'") ? "workspace.%s=[%s]" : "workspace.%s=%s",
		key, buf_text(&list));
	return arena_printf(arena, "--set %s", text_shell_word(arena, value));
}
