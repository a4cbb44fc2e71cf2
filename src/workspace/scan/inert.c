#include "workspace/scan/inert.h"

#include "base/text.h"
#include "workspace/git/config.h"

static bool stays_in_sight(struct sight sight, const struct walk_entry *entry, const char *target)
{
	return target && target[0] != '~' && sight.reaches(sight.user, entry, target);
}

static bool is_inert_config(struct arena *arena, const struct walk_entry *entry, struct sight sight)
{
	git_settings settings = { 0 };
	struct error err;
	int status = git_config_read(arena, entry->folder->fd, entry->name, NULL, &settings, &err);
	if (status < 0)
		say("%s counts as a file that the host could execute: %s", entry->path, err.text);
	if (status <= 0)
		return false;
	vec_each(setting, &settings) {
		/* A submodule's settings name its working tree. */
		bool is_tree = text_equal(setting->key, "core.worktree");
		if (is_tree ? !stays_in_sight(sight, entry, setting->value)
			    : !git_setting_is_inert(setting))
			return false;
	}
	return true;
}

/* What `git worktree add` writes: a way back to the git folder two levels up. */
static bool is_inert_commondir(const struct walk_entry *entry)
{
	auto_buf struct buf text = { 0 };
	const struct walk_folder *above = entry->folder->parent;
	return above && above->parent && above->parent->flags & IS_GIT_FOLDER &&
	       read_file(entry->folder->fd, entry->name, 16, &text) == 0 &&
	       text_equal(buf_text(&text), "../..\n");
}

bool is_inert_file(const struct survey *survey, const struct walk_entry *entry, struct sight sight)
{
	auto_arena struct arena arena = { 0 };
	if (entry->type != DT_REG ||
	    patterns_match(&survey->rules->policy->workspace.protect, &survey->place.relative))
		return false;
	if (entry->folder->flags & IS_NEW_HOOKS)
		return text_ends(entry->name, ".sample");
	if (text_equal(entry->name, ".git"))
		return stays_in_sight(sight, entry,
				      git_pointer_read(&arena, entry->folder->fd, entry->name));
	if (!(entry->folder->flags & IS_GIT_FOLDER))
		return false;
	if (text_equal(entry->name, "commondir"))
		return is_inert_commondir(entry);
	return text_starts(entry->name, "config") && is_inert_config(&arena, entry, sight);
}
