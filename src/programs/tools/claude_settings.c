/* Claude Code keeps sandbox-runtime's settings under `sandbox`, and adds its permission rules. */
#include "programs/tools/claude_settings.h"

#include "base/path.h"
#include "base/text.h"

struct translation {
	struct arena *arena;
	json_t *settings;
	const char *current;
	const char *base; /* what the file is for: the project, or ~/.claude */
};

static void append(struct translation *translation, const char *section, const char *key,
		   const char *text)
{
	if (!json_object_get(translation->settings, section))
		json_put(translation->settings, section, json_object());
	json_t *parent = json_object_get(translation->settings, section);
	/* A section or a list of the wrong type is reported later, with the others. */
	if (json_is_object(parent) && !json_object_get(parent, key))
		json_put(parent, key, json_array());
	if (json_is_array(json_object_get(parent, key)))
		json_push(json_object_get(parent, key), json_text(text));
}

/* What is in the brackets of a rule like Read(./.env), or NULL for another tool's. */
static const char *specifier(struct arena *arena, const char *rule, const char *opening)
{
	size_t len = strlen(opening);
	return rule && text_starts(rule, opening) && text_ends(rule, ")") && rule[len + 1]
		       ? arena_strndup(arena, rule + len, strlen(rule + len) - 1)
		       : NULL;
}

/* In a rule, //a is absolute and /a is not. A bare name, or name/, matches at any depth. */
static const char *path_of_rule(struct translation *translation, const char *pattern)
{
	if (text_starts(pattern, "//") || path_within("~", pattern))
		return pattern;
	const char *start = pattern[0] == '/' ? translation->base : translation->current;
	const char *slash = strchr(pattern, '/');
	bool is_bare = !slash || (slash > pattern && !slash[1] && !text_equal(pattern, "./"));
	return arena_printf(translation->arena, "%s/%s%s", start, is_bare ? "**/" : "", pattern);
}

static void add_rules(struct translation *translation, const json_t *permissions)
{
	static const char *const meanings[][4] = {
		{ "deny", "Read(", "filesystem", "denyRead" },
		{ "deny", "Edit(", "filesystem", "denyWrite" },
		{ "deny", "Write(", "filesystem", "denyWrite" },
		{ "allow", "Edit(", "filesystem", "allowWrite" },
		{ "deny", "WebFetch(domain:", "network", "deniedDomains" },
		{ "allow", "WebFetch(domain:", "network", "allowedDomains" },
	};
	array_each(meaning, meanings) {
		bool is_path = text_equal((*meaning)[2], "filesystem");
		json_each(item, json_object_get(permissions, (*meaning)[0])) {
			const char *text = specifier(translation->arena, json_string_value(item),
						     (*meaning)[1]);
			if (text)
				append(translation, (*meaning)[2], (*meaning)[3],
				       is_path ? path_of_rule(translation, text) : text);
		}
	}
	json_each(item, json_object_get(permissions, "additionalDirectories"))
		if (json_string_length(item))
			append(translation, "filesystem", "allowWrite", json_string_value(item));
}

static void anchor_paths(struct translation *translation)
{
	json_each_member(key, list, json_object_get(translation->settings, "filesystem")) {
		json_each(item, list) {
			const char *path = json_string_value(item);
			if (path && *path && path[0] != '/' && !path_within("~", path))
				json_array_set_new(list, item_index,
						   json_text(path_join(translation->arena,
								       translation->base, path)));
		}
	}
}

json_t *srt_settings_of_claude(struct arena *arena, const json_t *settings, const char *file,
			       const char *current)
{
	static const char *const needless[] = { "enabled", "autoAllowBashIfSandboxed",
						"failIfUnavailable" };
	const char *home = path_from_env("HOME"), *real = path_real(arena, file);
	const char *own = home ? path_real(arena, path_join(arena, home, ".claude")) : NULL;
	struct translation translation = {
		.arena = arena,
		.settings = json_deep_copy(json_object_get(settings, "sandbox")),
		.current = current,
		.base = own && real && path_within(own, real) ? own : current
	};
	array_each(key, needless)
		json_object_del(translation.settings, *key);
	anchor_paths(&translation);
	append(&translation, "filesystem", "allowWrite", current);
	add_rules(&translation, json_object_get(settings, "permissions"));
	return translation.settings;
}
