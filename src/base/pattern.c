#include "base/pattern.h"

#include <fnmatch.h>
#include <limits.h>

#include "base/path.h"
#include "base/text.h"

static char folded(char c)
{
	return (char)(c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c);
}

static char fixed_character(char c)
{
	return (char)(strchr(PATTERN_WILDCARDS, c) ? '\0' : folded(c));
}

int pattern_compile(struct arena *arena, const char *text, struct pattern *out, struct error *err)
{
	*out = (struct pattern){ .text = text, .folder_only = text_ends(text, "/") };
	if (strlen(text) > PATTERN_MAX_LEN)
		return fail(err, "a pattern may have at most %d bytes", PATTERN_MAX_LEN);
	if (text[0] == '!' || text_starts(text, "~/"))
		return fail(err, "'%s' is not a pattern within the workspace: it starts with %c",
			    text, text[0]);
	char *rest = arena_strdup(arena, text);
	for (const char *part; (part = strsep(&rest, "/"));) {
		if (text_equal(part, ".."))
			return fail(err, "'%s' leads out of the workspace", text);
		if (*part && !text_equal(part, "."))
			vec_push(arena, &out->parts, part);
	}
	if (out->parts.len == 0 || out->parts.len > PATTERN_MAX_PARTS)
		return fail(err, "'%s' must have 1 to %d components", text, PATTERN_MAX_PARTS);

	const char *slash = strchr(text, '/');
	const char *name = out->parts.at[out->parts.len - 1];
	out->by_name = !slash || !slash[1];
	out->literal = !out->by_name && !strpbrk(text, PATTERN_WILDCARDS);
	out->first = fixed_character(name[0]);
	out->last = fixed_character(name[strlen(name) - 1]);
	return 0;
}

/* The first of these characters that is neither escaped nor in braces, or the end. */
static const char *find_outside_braces(const char *at, const char *wanted)
{
	for (size_t depth = 0; *at && (depth || !strchr(wanted, *at)); at++) {
		depth += *at == '{';
		depth -= *at == '}' && depth;
		at += *at == '\\' && at[1];
	}
	return at;
}

/* Braces with no comma, as in {{name}}, are part of the name. */
static const char *find_choice(const char *at)
{
	for (; *(at = find_outside_braces(at, "{")); at++)
		if (*find_outside_braces(at + 1, ",}") == ',' && *find_outside_braces(at + 1, "}"))
			return at;
	return NULL;
}

static bool expand(struct arena *arena, const char *text, string_list *texts, size_t *room)
{
	const char *open = strchr(text, '{') ? find_choice(text) : NULL;
	if (!open) {
		vec_push(arena, texts, text);
		return (*room)-- > 0;
	}
	const char *close = find_outside_braces(open + 1, "}");
	for (const char *start = open + 1, *end; start <= close; start = end + 1) {
		end = find_outside_braces(start, ",}");
		char *one = arena_alloc(arena, strlen(text));
		char *rest = mempcpy(mempcpy(one, text, (size_t)(open - text)), start,
				     (size_t)(end - start));
		stpcpy(rest, close + 1);
		if (!expand(arena, one, texts, room))
			return false;
	}
	return true;
}

int pattern_expand(struct arena *arena, const char *text, string_list *texts, struct error *err)
{
	size_t room = PATTERN_MAX_ALTERNATIVES;
	if (strlen(text) > PATTERN_MAX_LEN)
		return fail(err, "a pattern may have at most %d bytes", PATTERN_MAX_LEN);
	if (!expand(arena, text, texts, &room))
		return fail(err, "'%s' stands for more than %d patterns", text,
			    PATTERN_MAX_ALTERNATIVES);
	return 0;
}

int patterns_add(struct arena *arena, pattern_list *patterns, const char *text, struct error *err)
{
	string_list texts = { 0 };
	if (pattern_expand(arena, text, &texts, err) < 0)
		return -1;
	vec_each(one, &texts) {
		struct pattern pattern;
		if (pattern_compile(arena, *one, &pattern, err) < 0)
			return -1;
		vec_push(arena, patterns, pattern);
	}
	return 0;
}

const char *pattern_escape(struct arena *arena, const char *text)
{
	char *escaped = arena_alloc(arena, 2 * strlen(text) + 1), *to = escaped;
	for (; *text; text++) {
		bool is_odd_space = *text == ' ' && (to == escaped || strchr(". ", text[1]));
		if (is_odd_space || strchr(PATTERN_WILDCARDS "{}(,;|^$~!+'\"\t\r\n", *text))
			*to++ = '\\';
		*to++ = *text;
	}
	return escaped;
}

/* A name such as [id].ts, typed as it is, means itself too. */
static bool part_matches(const char *part, const char *name)
{
	return strcasecmp(part, name) == 0 ||
	       (strpbrk(part, PATTERN_WILDCARDS) && fnmatch(part, name, FNM_CASEFOLD) == 0);
}

struct subject subject_of(const char *path, bool is_folder)
{
	const char *name = path_name(path);
	size_t len = strlen(name);
	return (struct subject){ path, name, folded(name[0]), folded(name[len ? len - 1 : 0]),
				 is_folder };
}

static bool is_any_depth(const struct pattern *pattern, size_t part)
{
	return part < pattern->parts.len && text_equal(pattern->parts.at[part], "**");
}

/*
 * Bit N of the result says that path can use up the first N parts. Following all positions at
 * once keeps the time linear, however many double stars there are.
 */
static uint64_t positions_after(const struct pattern *pattern, const char *path)
{
	uint64_t positions = 1;
	while (*path && positions) {
		char name[NAME_MAX + 1];
		size_t len = strcspn(path, "/");
		if (len > NAME_MAX)
			return 0;
		*(char *)mempcpy(name, path, len) = '\0';
		path += len + (path[len] == '/');

		uint64_t next = 0;
		for (size_t part = 0; part < pattern->parts.len; part++) {
			if (!(positions >> part & 1))
				continue;
			if (is_any_depth(pattern, part)) {
				positions |= 2ULL << part;
				next |= 3ULL << part;
			} else if (part_matches(pattern->parts.at[part], name)) {
				next |= 2ULL << part;
			}
		}
		positions = next;
	}
	return positions;
}

static inline bool could_match(const struct pattern *pattern, const struct subject *subject)
{
	return (!pattern->last || pattern->last == subject->last) &&
	       (!pattern->first || pattern->first == subject->first) &&
	       (!pattern->folder_only || subject->is_folder);
}

bool pattern_matches(const struct pattern *pattern, const struct subject *subject)
{
	if (!could_match(pattern, subject) ||
	    !part_matches(pattern->parts.at[pattern->parts.len - 1], subject->name))
		return false;
	return pattern->by_name ||
	       positions_after(pattern, subject->path) >> pattern->parts.len & 1;
}

const struct pattern *patterns_match(const pattern_list *patterns, const struct subject *subject)
{
	vec_each(pattern, patterns)
		if (could_match(pattern, subject) && pattern_matches(pattern, subject))
			return pattern;
	return NULL;
}

static bool names_folder(const struct pattern *pattern, const char *name)
{
	for (size_t part = 0; part + 1 < pattern->parts.len; part++)
		if (!is_any_depth(pattern, part) && part_matches(pattern->parts.at[part], name))
			return true;
	return false;
}

bool patterns_lead_through(const pattern_list *patterns, const char *folder)
{
	const char *name = path_name(folder);
	vec_each(pattern, patterns) {
		if (pattern->by_name || !names_folder(pattern, name))
			continue;
		uint64_t positions = positions_after(pattern, folder);
		for (size_t part = 1; part < pattern->parts.len; part++)
			if (positions >> part & 1 && !is_any_depth(pattern, part - 1))
				return true;
	}
	return false;
}
