#include "workspace/git/config.h"

#include <ctype.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

#define BLANKS " \t\r"
enum {
	MAX_INCLUDES = 100
};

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
	return *subsection ? arena_printf(arena, "%.*s.*", (int)strcspn(name, "."), name) : name;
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

bool git_config_parse(struct arena *arena, struct slice text, git_settings *settings)
{
	const char *at = arena_strndup(arena, (const char *)text.ptr, text.len), *section = NULL;
	const char *subsection = NULL;
	bool whole = strlen(at) == text.len;
	at += text_starts(at, "\xef\xbb\xbf") ? 3 : 0;
	while (*(at += strspn(at, BLANKS "\n"))) {
		if (*at == '#' || *at == ';') {
			at = strchrnul(at, '\n');
			continue;
		}
		if (*at == '[') {
			at++;
			if (!(section = take_section(arena, &at, &subsection)))
				return false;
			continue;
		}
		const char *name = take_word(arena, &at, ALPHANUMERIC "-"), *value = "true";
		at += strspn(at, BLANKS);
		if (*at == '=') {
			at++;
			value = take_value(arena, &at);
		} else if (*at && *at != '\n') {
			return false;
		}
		if (!section || !name || !value)
			return false;
		vec_push(arena, settings,
			 (struct git_setting){ arena_printf(arena, "%s.%s", section, name), value,
					       subsection });
	}
	return whole;
}

bool git_config_read(struct arena *arena, int dir, const char *path, git_settings *settings)
{
	auto_buf struct buf text = { 0 };
	return read_file(dir, path, MIB, &text) == 0 &&
	       git_config_parse(arena, slice_of(&text), settings);
}

const char *git_config_get(const git_settings *settings, const char *key)
{
	const char *value = NULL;
	vec_each(setting, settings)
		if (text_equal(setting->key, key))
			value = setting->value;
	return value;
}

/* Not a remote helper (ext::command), and not an option to ssh. */
static bool is_plain_address(const char *value)
{
	const char *helper_mark = strstr(value, "::"), *bracket = strchr(value, '[');
	return value[0] != '-' && (!helper_mark || (bracket && bracket < helper_mark));
}

bool git_setting_is_inert(const struct git_setting *setting)
{
	static const char *const addresses[] = { "remote.*.url", "remote.*.pushurl",
						 "submodule.*.url", "branch.*.remote",
						 "branch.*.pushremote" };
	static const char *const plain[] = {
		"core.repositoryformatversion",
		"core.filemode",
		"core.bare",
		"core.logallrefupdates",
		"core.ignorecase",
		"core.precomposeunicode",
		"core.symlinks",
		"core.autocrlf",
		"core.eol",
		"core.safecrlf",
		"core.quotepath",
		"core.sparsecheckout",
		"core.sparsecheckoutcone",
		"user.name",
		"user.email",
		"remote.*.fetch",
		"remote.*.push",
		"remote.*.tagopt",
		"remote.*.promisor",
		"remote.*.partialclonefilter",
		"remote.*.mirror",
		"remote.*.prune",
		"branch.*.merge",
		"branch.*.rebase",
		"branch.*.description",
		"submodule.active",
		"submodule.*.active",
		"submodule.*.branch",
		"extensions.objectformat",
		"extensions.worktreeconfig",
		"extensions.refstorage",
		"init.defaultbranch",
		"pull.rebase",
		"pull.ff",
		"push.default",
		"push.autosetupremote",
		"commit.gpgsign",
		"tag.gpgsign",
		"gc.auto",
		"index.version",
		"index.sparse",
		"color.ui",
		"advice.detachedhead",
		"lfs.repositoryformatversion",
	};
	array_each(key, addresses)
		if (text_equal(setting->key, *key))
			return is_plain_address(setting->value);
	array_each(key, plain)
		if (text_equal(setting->key, *key))
			return true;
	return false;
}

bool git_setting_is_filter(const struct git_setting *setting)
{
	return text_equal(setting->key, "filter.*.clean") ||
	       text_equal(setting->key, "filter.*.smudge") ||
	       text_equal(setting->key, "filter.*.process");
}

const char *git_config_path(struct arena *arena, const char *base, const char *value)
{
	const char *home = path_from_env("HOME");
	if (home && text_starts(value, "~/"))
		return path_join(arena, home, value + 2);
	return value[0] == '/' ? value : path_join(arena, base, value);
}

/* Conditions are not evaluated, so of what has one, only programs count. */
static void read_with_includes(struct arena *arena, const char *path, bool has_condition,
			       git_settings *settings, int *budget)
{
	git_settings own = { 0 };
	git_config_read(arena, AT_FDCWD, path, &own);
	vec_each(setting, &own) {
		bool is_conditional = text_equal(setting->key, "includeif.*.path");
		if (is_conditional || text_equal(setting->key, "include.path")) {
			if ((*budget)-- > 0)
				read_with_includes(arena,
						   git_config_path(arena, path_parent(arena, path),
								   setting->value),
						   has_condition || is_conditional, settings,
						   budget);
		} else if (!has_condition || text_equal(setting->key, "core.hookspath") ||
			   text_equal(setting->key, "core.fsmonitor") ||
			   git_setting_is_filter(setting)) {
			vec_push(arena, settings, *setting);
		}
	}
}

void git_config_read_operator(struct arena *arena, git_settings *settings)
{
	const char *home = path_from_env("HOME"), *xdg = path_from_env("XDG_CONFIG_HOME");
	const char *stated = path_from_env("GIT_CONFIG_GLOBAL");
	const char *folder = xdg ? xdg : home ? path_join(arena, home, ".config") : NULL;
	int budget = MAX_INCLUDES;
	if (folder) {
		vec_push(arena, settings,
			 (struct git_setting){ "core.excludesfile",
					       path_join(arena, folder, "git/ignore") });
		vec_push(arena, settings,
			 (struct git_setting){ "core.attributesfile",
					       path_join(arena, folder, "git/attributes") });
	}
	read_with_includes(arena, "/etc/gitconfig", false, settings, &budget);
	if (stated)
		read_with_includes(arena, stated, false, settings, &budget);
	if (!stated && folder)
		read_with_includes(arena, path_join(arena, folder, "git/config"), false, settings,
				   &budget);
	if (!stated && home)
		read_with_includes(arena, path_join(arena, home, ".gitconfig"), false, settings,
				   &budget);
}

const char *git_pointer_read(struct arena *arena, int dir, const char *path)
{
	static const char label[] = "gitdir: ";
	auto_buf struct buf text = { 0 };
	if (read_file(dir, path, 8 * KIB, &text) < 0 || !text_starts(buf_text(&text), label))
		return NULL;
	while (strchr("\r\n", text.data[text.len - 1]))
		buf_truncate(&text, text.len - 1);
	return arena_strdup(arena, text.data + strlen(label));
}
