#include "agent/script.h"

#include "base/path.h"
#include "base/text.h"

/* Where an interpreter's flags end, or 0 for any other program. */
static size_t find_operand(const string_list *argv)
{
	/* Each with its usual flags that take no value. */
	static const char *const interpreters[][2] = {
		{ "sh", "eux" }, { "bash", "euxl" }, { "dash", "eux" },        { "zsh", "euxl" },
		{ "node", "" },  { "perl", "wT" },   { "ruby", "w" },          { "php", "" },
		{ ".", "" },     { "source", "" },   { "python", "uBIEsSOPq" }
	};
	const char *name = path_name(argv->at[0]);
	array_each(interpreter, interpreters) {
		const char *version = name + strnlen(name, strlen((*interpreter)[0]));
		size_t at = 1;
		if (!text_starts(name, (*interpreter)[0]) || version[strspn(version, DIGITS ".")])
			continue;
		while (at < argv->len && *argv->at[at] == '-' &&
		       text_only(argv->at[at] + 1, (*interpreter)[1]))
			at++;
		return at < argv->len ? at : 0;
	}
	return 0;
}

struct script script_of(struct arena *arena, const string_list *argv)
{
	size_t at = find_operand(argv);
	const char *operand = argv->at[at], *next = at + 1 < argv->len ? argv->at[at + 1] : "";
	string_list words = { 0 };
	if (at && text_equal(operand, "-m") && *next)
		return (struct script){ argv->at[0], .module = next };
	/* A shell's line that is one plain command. */
	if (*operand == '-' && text_ends(operand, "c") && text_ends(argv->at[0], "sh") &&
	    text_only(next, ALPHANUMERIC " ._/-"))
		for (char *rest = arena_strdup(arena, next), *word; (word = strsep(&rest, " "));)
			if (*word)
				vec_push(arena, &words, word);
	if (words.len)
		return script_of(arena, &words);
	return *operand == '-' || !at ? (struct script){ argv->at[0] }
				      : (struct script){ operand, .is_interpreted = true };
}

bool script_is_lacking(const struct script *script, const char *said)
{
	auto_arena struct arena arena = { 0 };
	if (script->module)
		return text_ends(said,
				 arena_printf(&arena, ": No module named %s", script->module));
	/* As dash, bash, Python and Node say it. */
	const char *const lacks[] = { arena_printf(&arena, "open %s: No such", script->path),
				      arena_printf(&arena, ": %s: No such", script->path),
				      arena_printf(&arena, "%s': [Errno 2]",
						   path_name(script->path)),
				      arena_printf(&arena, "/%s'\n", path_name(script->path)) };
	return script->is_interpreted && array_any(lack, lacks, strstr(said, *lack));
}
