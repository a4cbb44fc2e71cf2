/* Where git's settings send it: to hooks, to programs and to more settings. */
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "workspace/scan/scan.h"
#include "workspace/scan/trail.h"

enum {
	MAX_INCLUDE_DEPTH = 10,
	MAX_INCLUDED_FILES = 1000,
	MAX_FILTERS = 1000,
	MAX_PASSED = 1000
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

/* Where in a repository's chain of includes a file stands. */
struct reading {
	const char *tree;
	int depth;
	const struct git_condition *condition;
	bool is_out_of_reach; /* git inside would not find it */
};

static bool is_out_of_reach(struct scan *scan, const char *target, const char *written,
			    const struct reading *from)
{
	const struct path_rules *rules = &scan->plan->sweep.rules;
	const char *real = path_real(scan->arena, target);
	const struct granted_root *root = real ? root_holding(rules, real, false) : NULL;
	if (!root)
		return true;
	return (from->is_out_of_reach || written[0] == '~' ||
		(written[0] == '/' &&
		 !(text_equal(written, real) && text_equal(root->at, root->path)))) &&
	       decide_path(scan->arena, rules, real, false).access > ACCESS_HIDDEN;
}

static void keep_for_inside(struct scan *scan, const struct git_setting *setting,
			    const struct reading *reading)
{
	struct arena *arena = scan->arena;
	struct plan *plan = scan->plan;
	if (git_setting_is_filter(setting) && plan->git_filters.len < MAX_FILTERS &&
	    !list_has(&plan->git_filters, setting->subsection))
		vec_push(arena, &plan->git_filters, arena_strdup(arena, setting->subsection));
	if (reading->is_out_of_reach && git_setting_is_passed(setting) &&
	    plan->git_passed.len < MAX_PASSED && strlen(setting->value) <= GIT_LONGEST_PASSED)
		vec_push(arena, &plan->git_passed,
			 (struct git_setting){ arena_strdup(arena, setting->key),
					       arena_strdup(arena, setting->value),
					       .condition = reading->condition });
}

/* A git setting can send git to hooks, programs or more settings elsewhere in the workspace. */
static void follow_settings(struct scan *scan, const char *file, struct reading reading)
{
	static const char *const names[] = { "hookspath", "fsmonitor", "filter", NULL };
	auto_arena struct arena own = { 0 };
	git_settings settings = { 0 };
	if (scan->has_failed)
		return;
	errno = 0;
	int status = git_config_read(&own, AT_FDCWD, file, reading.is_out_of_reach ? NULL : names,
				     &settings, &scan->failure);
	scan->has_failed = status < 0;
	if (status == 0 && errno == EFBIG)
		note_unread(scan, file, "is over 1 MiB");
	vec_each(setting, &settings) {
		keep_for_inside(scan, setting, &reading);
		bool is_include = git_setting_is_include(setting);
		if (!is_include && !names_program(setting))
			continue;
		const char *target = git_config_path(
			scan->arena, is_include ? path_parent(scan->arena, file) : reading.tree,
			arena_strdup(scan->arena, setting->value));
		guard_protect_target(scan, target);
		if (is_include)
			note_included(scan, target);
		/* git itself gives up at that depth. */
		if (!is_include || reading.depth >= MAX_INCLUDE_DEPTH)
			continue;
		if (scan->git_files_read++ < MAX_INCLUDED_FILES)
			follow_settings(
				scan, target,
				(struct reading){
					reading.tree, reading.depth + 1,
					git_condition_of(scan->arena, setting, file,
							 reading.condition),
					is_out_of_reach(scan, target, setting->value, &reading) });
		else if (scan->git_files_read == MAX_INCLUDED_FILES + 1)
			note_unread(scan, target, "is past the first 1,000 included files");
	}
}

static void protect_what_git_names(struct scan *scan, const char *file, const char *tree)
{
	struct git_condition *repository = arena_alloc(scan->arena, sizeof *repository);
	repository->folder = path_parent(scan->arena, file);
	repository->has_worktrees = text_equal(path_name(file), "config");
	if (repository->has_worktrees)
		vec_push(scan->arena, &scan->plan->git_folders, repository->folder);
	follow_settings(scan, file, (struct reading){ tree, .condition = repository });
}

void scan_git_config(struct scan *scan, const char *file, bool is_link)
{
	const char *folder = path_parent(scan->arena, file);
	bool has_tree = text_equal(path_name(folder), ".git");
	if (is_link)
		note_included(scan, file);
	protect_what_git_names(scan, arena_strdup(scan->arena, file),
			       has_tree ? path_parent(scan->arena, folder) : folder);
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
	protect_what_git_names(&scan, path_join(arena, common, "config"), tree);
	protect_what_git_names(&scan, path_join(arena, own, "config.worktree"), tree);
	protect_linked_hooks(&scan, path_join(arena, common, "hooks"));
	list_protected(&scan, paths);
	return scan_status(&scan, err);
}
