#include "workspace/git/filters.h"

#include "base/text.h"

#define WITHHELD \
	"echo 'cordon: this filter is in your own git settings, where its command may hold a " \
	"secret; set it in the repository to use it inside' >&2; false"

/* Whether the command is only a program and well-known words, with no room for a secret. */
static bool is_plain(const char *command)
{
	static const char *const known[] = { "",    "clean",     "smudge", "filter-process",
					     "lfs", "--",        "--skip", "%f",
					     "-m",  "nbstripout" };
	auto_free char *words = must_have(strdup(command));
	char *rest = words;
	const char *program = strsep(&rest, " ");
	for (const char *word; (word = strsep(&rest, " "));) {
		bool is_known = false;
		array_each(one, known)
			is_known |= text_equal(word, *one);
		if (!is_known)
			return false;
	}
	return !*program || text_only(program, ALPHANUMERIC "/._+-\"'~");
}

/* Without `required`, git goes on when a program is missing. With it, clean and smudge must be set.
 */
static void require(struct buf *config, const char *name)
{
	git_config_add(config, "filter", name, "clean", "cat");
	git_config_add(config, "filter", name, "smudge", "cat");
	git_config_add(config, "filter", name, "required", "true");
}

void git_filters_add(struct buf *config, const git_settings *settings, const string_list *names)
{
	vec_each(name, names)
		require(config, *name);
	vec_each(setting, settings)
		if (git_setting_is_filter(setting))
			require(config, setting->subsection);
	vec_each(setting, settings)
		if (git_setting_is_filter(setting) && *setting->value)
			git_config_add(config, "filter", setting->subsection,
				       strrchr(setting->key, '.') + 1,
				       is_plain(setting->value) ? setting->value : WITHHELD);
}
