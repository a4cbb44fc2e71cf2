/* The settings that git has inside, in place of the operator's own files. */
#include "base/digest.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "credentials/placeholders.h"
#include "workspace/environment.h"
#include "workspace/git/conditions.h"
#include "workspace/git/filters.h"

#define GIT_ATTRIBUTES CORDON_FOLDER "/git-attributes"

/* An image's /etc/gitconfig, which ours covers, is where its filters are. */
static int read_git_settings(struct arena *arena, const struct plan *plan, git_settings *settings,
			     struct error *err)
{
	auto_buf struct buf text = { 0 };
	auto_close int file = plan->image ? trees_open(&plan->image->trees, "etc/gitconfig",
						       O_RDONLY | O_NONBLOCK)
					  : -1;
	git_settings image = { 0 };
	if (file >= 0 && read_all(file, MIB, &text) == 0 &&
	    git_config_parse(arena, slice_of(&text), &image, err) < 0)
		return fail_within(err, "cannot read the image's /etc/gitconfig");
	vec_each(setting, &image)
		if (git_setting_is_filter(setting))
			vec_push(arena, settings, *setting);
	return git_config_read_operator(arena, settings, err);
}

static void add_git_lines(struct arena *arena, const char *path, struct buf *lines)
{
	auto_buf struct buf text = { 0 };
	if (path && read_file(AT_FDCWD, git_config_path(arena, "/", path), 256 * KIB, &text) == 0)
		buf_printf(lines, "%s\n", buf_text(&text));
}

/* Moves the text to a file for each condition. Returns what includes them, or NULL on failure. */
static const char *put_behind(struct arena *arena, const struct plan *plan, const char *text,
			      const struct git_condition *condition, struct view *view,
			      struct error *err)
{
	size_t count = view->files.len;
	for (; condition && *text; condition = condition->outer) {
		auto_buf struct buf includes = { 0 };
		const char *path = arena_printf(arena, CORDON_FOLDER "/git-include-%s",
						short_digest(text).text);
		string_list conditions = { 0 };
		if (git_conditions_inside(arena, plan, condition, &conditions, err) < 0)
			return NULL;
		if (!vec_any(file, &view->files, text_equal(file->path, path)))
			view_add_file(arena, view, path, text);
		vec_each(one, &conditions)
			git_config_add(&includes, "includeIf", *one, "path", path);
		text = arena_strdup(arena, buf_text(&includes));
	}
	/* An address that is for other folders is nothing that the sandbox needs to know. */
	while (!*text && view->files.len > count)
		view->files.at[--view->files.len] = (struct generated){ 0 };
	return text;
}

static int add_passed(struct arena *arena, const struct plan *plan, const git_settings *settings,
		      struct view *view, struct buf *config, struct error *err)
{
	auto_buf struct buf group = { 0 };
	vec_each(setting, settings) {
		const char *name = strchr(setting->key, '.') + 1;
		if (git_setting_is_passed(setting))
			git_config_add(&group, setting->key, NULL, name, setting->value);
		if (setting < &settings->at[settings->len - 1] &&
		    setting[1].condition == setting->condition)
			continue;
		const char *text =
			put_behind(arena, plan, buf_text(&group), setting->condition, view, err);
		if (!text)
			return -1;
		buf_add_text(config, text);
		buf_truncate(&group, 0);
	}
	return 0;
}

int environment_add_git(struct arena *arena, const struct plan *plan, struct view *view,
			struct error *err)
{
	auto_buf struct buf config = { 0 };
	auto_buf struct buf excludes = { 0 };
	auto_buf struct buf attributes = { 0 };
	git_settings settings = { 0 };
	if (read_git_settings(arena, plan, &settings, err) < 0)
		return -1;
	vec_extend(arena, &settings, &plan->git_passed);
	if (add_passed(arena, plan, &settings, view, &config, err) < 0)
		return -1;
	git_filters_add(&config, &settings, &plan->git_filters);

	add_git_lines(arena, "/etc/gitattributes", &attributes);
	add_git_lines(arena, git_config_get(&settings, "core.attributesfile"), &attributes);
	if (attributes.len) {
		git_config_add(&config, "core", NULL, "attributesFile", GIT_ATTRIBUTES);
		view_add_file(arena, view, GIT_ATTRIBUTES, attributes.data);
	}
	add_git_lines(arena, git_config_get(&settings, "core.excludesfile"), &excludes);
	vec_each(line, &plan->git_excludes)
		buf_printf(&excludes, "%s\n", *line);
	if (excludes.len) {
		git_config_add(&config, "core", NULL, "excludesFile", GIT_EXCLUDES);
		view_add_file(arena, view, GIT_EXCLUDES, excludes.data);
	}
	/* `git gc` would prune the worktrees that it cannot see. */
	git_config_add(&config, "gc", NULL, "worktreePruneExpire", "never");
	/* A mask can have a file's size and time, but not its inode. */
	if (plan->edited_count)
		buf_add_text(&config, "[core]\n\tcheckStat = minimal\n\ttrustCtime = false\n");
	broker_add_git_settings(plan->policy, &config);
	view_add_file(arena, view, GIT_SETTINGS, buf_text(&config));
	return plan_update_indexes(plan, NULL, -1, err);
}
