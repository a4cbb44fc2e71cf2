#include "compose/ignore.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

#include "base/text.h"

#define BLANKS " \t\r"

static bool add_rule(struct arena *arena, char *line, ignore_list *rules)
{
	struct ignore_rule rule = { .is_exception = *line == '!' };
	for (char *end = line + strlen(line); end > line && strchr(BLANKS, end[-1]);)
		*--end = '\0';
	if (strstr(line, ".."))
		return false;
	line += rule.is_exception;
	line += strspn(line, BLANKS);
	for (const char *part; (part = strsep(&line, "/"));) {
		/* Docker lets these cross a slash, or reads them in another way than fnmatch. */
		if ((strstr(part, "**") && !text_equal(part, "**")) || strstr(part, "[!"))
			return false;
		if (*part && !text_equal(part, "."))
			vec_push(arena, &rule.parts, part);
	}
	if (rule.parts.len)
		vec_push(arena, rules, rule);
	return rule.parts.len <= IGNORE_MAX_PARTS && rules->len <= IGNORE_MAX_RULES;
}

ignore_list ignore_parse(struct arena *arena, const char *text)
{
	ignore_list rules = { 0 };
	char *rest = arena_strdup(arena, text + (text_starts(text, "\xef\xbb\xbf") ? 3 : 0));
	for (char *line; (line = strsep(&rest, "\n"));)
		if (*line != '#' && !add_rule(arena, line + strspn(line, BLANKS), &rules))
			return (ignore_list){ 0 };
	return rules;
}

/* Bit N of `reached` says that the first N parts match the path so far. */
static bool covers(const struct ignore_rule *rule, const char *path)
{
	uint64_t reached = 1;
	for (size_t len; reached && *path; path += len + (path[len] == '/')) {
		char name[NAME_MAX + 1];
		uint64_t next = 0;
		len = strcspn(path, "/");
		snprintf(name, sizeof name, "%.*s", (int)len, path);
		for (size_t i = 0; i < rule->parts.len; i++) {
			if (!(reached >> i & 1))
				continue;
			if (text_equal(rule->parts.at[i], "**")) {
				next |= 3ULL << i;
				reached |= 2ULL << i;
			} else if (fnmatch(rule->parts.at[i], name, 0) == 0) {
				next |= 2ULL << i;
			}
		}
		if (next >> rule->parts.len & 1)
			return true;
		reached = next;
	}
	return false;
}

bool is_ignored(const ignore_list *rules, const char *path)
{
	for (size_t i = rules->len; i--;)
		if (covers(&rules->at[i], path))
			return !rules->at[i].is_exception;
	return false;
}
