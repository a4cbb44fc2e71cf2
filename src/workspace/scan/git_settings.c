/* Where git's settings send it: to hooks, to programs and to more settings. */
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "workspace/scan/scan.h"
#include "workspace/scan/trail.h"

enum {
	MAX_INCLUDE_DEPTH = 10,
	MAX_INCLUDED_FILES = 1000,
	MAX_FILTERS = 1000
};

static bool names_program(const struct git_setting *setting)
{
	return (text_equal(setting->key, "core.hookspath") && *setting->value) ||
	       (text_equal(setting->key, "core.fsmonitor") && strchr(setting->value, '/'));
}

static void note_included(struct scan *scan, const char *path)
{
	struct trail trail;
	trail_follow(scan->arena, path, &trail);
	if (trail.end && root_holding(&scan->plan->sweep.rules, trail.end, false))
		vec_push(scan->arena, &scan->plan->git_includes, trail.end);
}

void scan_operator_settings(struct scan *scan)
{
	vec_each(setting, &scan->operator_settings) {
		if (git_setting_is_include(setting)) {
			guard_protect_trail(scan, setting->value);
			note_included(scan, setting->value);
		}
		if (!names_program(setting))
			continue;
		if (setting->value[0] == '/' || text_starts(setting->value, "~/"))
			guard_protect_target(scan,
					     git_config_path(scan->arena, "/", setting->value));
		else
			list_add_once(scan->arena, &scan->plan->sweep.tree_programs,
				      setting->value);
	}
}

static void note_unread(struct scan *scan, const char *file, const char *why)
{
	list_add_once(scan->arena, &scan->plan->notices,
		      arena_printf(scan->arena,
				   "%s %s, so hooks that it names are not protected, "
				   "and files that it includes keep their credentials",
				   file, why));
}

/* A git setting can send git to hooks, programs or more settings elsewhere in the workspace. */
static void protect_what_git_names(struct scan *scan, const char *file, const char *tree, int depth)
{
	static const char *const names[] = { "hookspath", "fsmonitor", "filter", NULL };
	git_settings settings = { 0 };
	if (scan->has_failed)
		return;
	errno = 0;
	int status = git_config_read(scan->arena, AT_FDCWD, file, names, &settings, &scan->failure);
	scan->has_failed = status < 0;
	if (status == 0 && errno == EFBIG)
		note_unread(scan, file, "is over 1 MiB");
	vec_each(setting, &settings) {
		if (git_setting_is_filter(setting) && scan->plan->git_filters.len < MAX_FILTERS)
			list_add_once(scan->arena, &scan->plan->git_filters, setting->subsection);
		bool is_include = git_setting_is_include(setting);
		if (!is_include && !names_program(setting))
			continue;
		const char *target = git_config_path(
			scan->arena, is_include ? path_parent(scan->arena, file) : tree,
			setting->value);
		guard_protect_target(scan, target);
		if (is_include)
			note_included(scan, target);
		/* git itself gives up at that depth. */
		if (!is_include || depth >= MAX_INCLUDE_DEPTH)
			continue;
		if (scan->git_files_read++ < MAX_INCLUDED_FILES)
			protect_what_git_names(scan, target, tree, depth + 1);
		else if (scan->git_files_read == MAX_INCLUDED_FILES + 1)
			note_unread(scan, target, "is past the first 1,000 included files");
	}
}

void scan_git_config(struct scan *scan, const char *file, bool is_link)
{
	const char *folder = path_parent(scan->arena, file);
	bool has_tree = text_equal(path_name(folder), ".git");
	if (is_link)
		note_included(scan, file);
	protect_what_git_names(scan, arena_strdup(scan->arena, file),
			       has_tree ? path_parent(scan->arena, folder) : folder, 0);
}

int scan_git_includes(struct arena *arena, const struct path_rules *rules, const char *file,
		      bool is_link, string_list *paths, struct error *err)
{
	struct plan plan = { .policy = rules->policy, .sweep.rules = *rules };
	struct scan scan = { .arena = arena, .plan = &plan };
	scan_git_config(&scan, file, is_link);
	*paths = plan.git_includes;
	return scan_status(&scan, err);
}

static void protect_linked_hooks(struct scan *scan, const char *hooks)
{
	string_list names = { 0 };
	guard_protect_trail(scan, hooks);
	list_folder(scan->arena, AT_FDCWD, hooks, &names);
	vec_each(name, &names)
		if (!text_ends(*name, ".sample"))
			guard_protect_trail(scan, path_join(scan->arena, hooks, *name));
}

int scan_git_programs(struct arena *arena, const struct path_rules *rules, const char *tree,
		      string_list *paths, struct error *err)
{
	struct plan plan = { .policy = rules->policy, .sweep.rules = *rules };
	struct scan scan = { .arena = arena, .plan = &plan };
	const char *file = path_join(arena, tree, ".git"),
		   *pointer = git_pointer_read(arena, AT_FDCWD, file);
	const char *own = pointer ? path_clean(arena, tree, pointer) : file;
	const char *common = access(path_join(arena, own, "commondir"), F_OK) == 0
				     ? path_clean(arena, own, "../..")
				     : own;
	protect_what_git_names(&scan, path_join(arena, common, "config"), tree, 0);
	protect_what_git_names(&scan, path_join(arena, own, "config.worktree"), tree, 0);
	protect_linked_hooks(&scan, path_join(arena, common, "hooks"));
	list_protected(&scan, paths);
	return scan_status(&scan, err);
}
