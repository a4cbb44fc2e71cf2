#include "workspace/git/config.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "wire/parser.h"

enum {
	MAX_INCLUDES = 100
};

/* In lower case, and perhaps empty. */
static bool take_name(struct slice *in, const char **name)
{
	return slice_take_string(in, name) && !(*name)[strspn(*name, LOWER_CASE DIGITS "-")];
}

/* The settings point into what git_config_split gave. */
static int take_settings(struct arena *arena, struct slice in, size_t most, git_settings *settings,
			 struct error *err)
{
	bool is_whole, has_subsection;
	if (!slice_take_bool(&in, &is_whole))
		return parser_reject(PARSE_GIT_CONFIG, err);
	for (size_t count = 0; in.len; count++) {
		struct git_setting setting = { 0 };
		const char *section, *name;
		if (count == most || !take_name(&in, &section) || !take_name(&in, &name) ||
		    !slice_take_string(&in, &setting.value) ||
		    !slice_take_bool(&in, &has_subsection) ||
		    (has_subsection && !slice_take_string(&in, &setting.subsection)) ||
		    !slice_take_u32(&in, &setting.header) || !slice_take_u32(&in, &setting.start) ||
		    !slice_take_u32(&in, &setting.end) || setting.header >= setting.start ||
		    setting.start >= setting.end || setting.end > most ||
		    (count && setting.start < settings->at[settings->len - 1].end))
			return parser_reject(PARSE_GIT_CONFIG, err);
		setting.key =
			arena_printf(arena, "%s.%s%s", section, has_subsection ? "*." : "", name);
		vec_push(arena, settings, setting);
	}
	return is_whole;
}

int git_config_parse(struct arena *arena, struct slice text, git_settings *settings,
		     struct error *err)
{
	struct slice answer;
	return parser_ask(arena, PARSE_GIT_CONFIG, text, &answer, err) < 0
		       ? -1
		       : take_settings(arena, answer, text.len, settings, err);
}

/* git has no way to escape or break a section's or a setting's name, so a search cannot miss it. */
static bool may_mention(const char *text, const char *const *names)
{
	for (const char *const *name = names; name && *name; name++)
		if (strcasestr(text, *name))
			return true;
	return !names || strcasestr(text, "include");
}

int git_config_read(struct arena *arena, int dir, const char *path, const char *const *names,
		    git_settings *settings, struct error *err)
{
	auto_buf struct buf text = { 0 };
	if (read_file(dir, path, MIB, &text) < 0)
		return is_shortage(errno) ? fail_errno(err, "cannot read %s", path) : 0;
	if (!text.len || !may_mention(text.data, names))
		return 1;
	int status = git_config_parse(arena, slice_of(&text), settings, err);
	return status < 0 ? fail_within(err, "cannot read %s", path) : status;
}

static int read_operators_file(struct arena *arena, const char *path, git_settings *settings,
			       struct error *err)
{
	auto_buf struct buf text = { 0 }, split = { 0 };
	if (read_file(AT_FDCWD, path, MIB, &text) < 0)
		return is_shortage(errno) ? fail_errno(err, "cannot read %s", path) : 0;
	git_config_split(arena, slice_of(&text), &split);
	const char *lasting = arena_strndup(arena, split.data, split.len);
	return take_settings(arena, (struct slice){ (const uint8_t *)lasting, split.len }, text.len,
			     settings, err);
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

static const char *const inert_keys[] = {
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
	"fetch.prune",
	"fetch.prunetags",
	"push.followtags",
	"rebase.autostash",
	"rebase.autosquash",
	"rerere.enabled",
	"merge.conflictstyle",
	"merge.ff",
	"diff.algorithm",
	"diff.renames",
	"branch.sort",
	"tag.sort",
	"core.abbrev",
	"core.untrackedcache",
	"status.showuntrackedfiles",
	"remote.*.gh-resolved",
	"branch.*.vscode-merge-base",
	"lfs.*.access",
	"author.name",
	"author.email",
	"committer.name",
	"committer.email",
};

bool git_setting_is_inert(const struct git_setting *setting)
{
	static const char *const addresses[] = { "remote.*.url", "remote.*.pushurl",
						 "submodule.*.url", "branch.*.remote",
						 "branch.*.pushremote" };
	array_each(key, addresses)
		if (text_equal(setting->key, *key))
			return is_plain_address(setting->value);
	return array_any(key, inert_keys, text_equal(setting->key, *key));
}

bool git_setting_is_passed(const struct git_setting *setting)
{
	static const char *const keys[] = { "user.name",      "user.email",
					    "author.name",    "author.email",
					    "committer.name", "committer.email",
					    "core.autocrlf",  "core.eol",
					    "core.safecrlf",  "init.defaultbranch" };
	return array_any(key, keys, text_equal(setting->key, *key));
}

const struct git_condition *git_condition_of(struct arena *arena, const struct git_setting *include,
					     const char *file, const struct git_condition *outer)
{
	if (!include->subsection)
		return outer;
	struct git_condition *condition = arena_alloc(arena, sizeof *condition);
	*condition = (struct git_condition){
		arena_strndup(arena, include->subsection,
			      strnlen(include->subsection, GIT_LONGEST_PASSED)),
		path_parent(arena, path_real_so_far(arena, file)), outer
	};
	return condition;
}

bool git_setting_is_include(const struct git_setting *setting)
{
	return text_equal(setting->key, "include.path") ||
	       text_equal(setting->key, "includeif.*.path");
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

struct operator_reader {
	struct arena *arena;
	git_settings *settings;
	int includes;
};

/* No condition is evaluated. Below one, only what is passed or names a program is kept. */
static int read_with_includes(struct operator_reader *reader, const char *path,
			      const struct git_condition *condition, struct error *err)
{
	struct arena *arena = reader->arena;
	git_settings own = { 0 };
	if (path && read_operators_file(arena, path, &own, err) < 0)
		return -1;
	if (path && (own.len || reader->includes))
		vec_push(arena, reader->settings, (struct git_setting){ "include.path", path });
	vec_each(setting, &own) {
		if (git_setting_is_include(setting)) {
			const char *next =
				git_config_path(arena, path_parent(arena, path), setting->value);
			if (reader->includes++ < MAX_INCLUDES &&
			    read_with_includes(reader, next,
					       git_condition_of(arena, setting, path, condition),
					       err) < 0)
				return -1;
		} else if (!condition || git_setting_is_passed(setting) ||
			   text_equal(setting->key, "core.hookspath") ||
			   text_equal(setting->key, "core.fsmonitor") ||
			   git_setting_is_filter(setting)) {
			setting->condition = condition;
			vec_push(arena, reader->settings, *setting);
		}
	}
	return 0;
}

int git_config_read_operator(struct arena *arena, git_settings *settings, struct error *err)
{
	const char *home = path_from_env("HOME"), *xdg = path_from_env("XDG_CONFIG_HOME");
	const char *stated = path_from_env("GIT_CONFIG_GLOBAL");
	const char *folder = xdg ? xdg : home ? path_join(arena, home, ".config") : NULL;
	const char *paths[] = { "/etc/gitconfig", stated,
				!stated && folder ? path_join(arena, folder, "git/config") : NULL,
				!stated && home ? path_join(arena, home, ".gitconfig") : NULL };
	struct operator_reader reader = { .arena = arena, .settings = settings };
	if (folder) {
		vec_push(arena, settings,
			 (struct git_setting){ "core.excludesfile",
					       path_join(arena, folder, "git/ignore") });
		vec_push(arena, settings,
			 (struct git_setting){ "core.attributesfile",
					       path_join(arena, folder, "git/attributes") });
	}
	array_each(path, paths)
		if (read_with_includes(&reader, *path, NULL, err) < 0)
			return -1;
	return 0;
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
