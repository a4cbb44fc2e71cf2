#include "workspace/git/conditions.h"

#include <fnmatch.h>

#include "base/path.h"
#include "base/text.h"

#define WILDCARDS "*?[\\"
#define BY_FOLDER "gitdir:"
#define BY_FOLDER_IN_ANY_CASE "gitdir/i:"
#define BY_REMOTE "hasconfig:remote.*.url:"
#define WORKTREES "/worktrees/*"

/* As git matches: only two stars by themselves cross a slash. The last such pair is retried. */
static bool matches(const char *pattern, const char *text, int flags)
{
	auto_free char *parts = must_have(strdup(pattern)), *names = must_have(strdup(text));
	const char *parts_end = parts + strlen(parts), *names_end = names + strlen(names);
	const char *part = parts, *name = names, *retry_part = NULL, *retry_name = NULL;
	for (char *rest = parts; strsep(&rest, "/");)
		continue;
	for (char *rest = names; strsep(&rest, "/");)
		continue;
	while (name <= names_end) {
		if (part <= parts_end && text_equal(part, "**")) {
			retry_part = part += strlen(part) + 1;
			retry_name = name;
		} else if (part <= parts_end && fnmatch(part, name, flags) == 0) {
			part += strlen(part) + 1;
			name += strlen(name) + 1;
		} else if (retry_part) {
			part = retry_part;
			name = retry_name += strlen(retry_name) + 1;
		} else {
			return false;
		}
	}
	return part > parts_end;
}

/* The folder's name is taken literally, and `rest` as a pattern. */
static const char *place(struct arena *arena, const char *kind, const char *folder,
			 const char *rest)
{
	auto_buf struct buf literal = { 0 };
	for (const char *at = folder; *at; at++)
		buf_printf(&literal, "%s%c", strchr(WILDCARDS, *at) ? "\\" : "", *at);
	return arena_printf(arena, "%s%s%s", kind, buf_text(&literal), rest);
}

static void add_repository(struct arena *arena, const struct plan *plan, const char *folder,
			   const char *rest, string_list *texts)
{
	const char *inside = path_inside(arena, plan, folder);
	if (inside)
		vec_push(arena, texts, place(arena, BY_FOLDER, inside, rest));
}

/* Like path_within. */
static const char *within(const char *folder, const char *path, int flags)
{
	size_t len = strlen(folder);
	return (flags & FNM_CASEFOLD ? strncasecmp : strncmp)(folder, path, len) == 0 &&
			       (!path[len] || path[len] == '/')
		       ? path + len
		       : NULL;
}

/* Only the host knows the old name of a moved folder, so it answers for each repository there. */
static void add_moved(struct arena *arena, const struct plan *plan, const struct granted_root *root,
		      const char *pattern, int flags, string_list *texts)
{
	if (matches(pattern, path_join(arena, root->path, ".git"), flags) &&
	    matches(pattern, path_join(arena, root->path, "any/depth/.git"), flags)) {
		vec_push(arena, texts, place(arena, BY_FOLDER, root->at, "/"));
		return;
	}
	vec_each(folder, &plan->git_folders) {
		if (!path_within(root->path, *folder))
			continue;
		if (matches(pattern, *folder, flags))
			add_repository(arena, plan, *folder, "", texts);
		if (matches(pattern, path_join(arena, *folder, "worktrees/any"), flags))
			add_repository(arena, plan, *folder, WORKTREES, texts);
	}
}

static void add_by_folder(struct arena *arena, const struct plan *plan, const char *kind,
			  const struct git_condition *condition, string_list *texts)
{
	const char *pattern = condition->text + strlen(kind), *entered = path_from_env("PWD");
	int flags = text_equal(kind, BY_FOLDER_IN_ANY_CASE) ? FNM_CASEFOLD : 0;
	if (text_starts(pattern, "./") || text_starts(pattern, "~/")) {
		const char *from = *pattern == '.'
					   ? condition->folder
					   : git_config_path(arena, condition->folder, "~/");
		pattern = path_join(arena, path_real_so_far(arena, from), pattern + 2);
	}
	size_t plain = *pattern == '/' ? strcspn(pattern, WILDCARDS) : 0;
	while (plain && pattern[plain] != '/' && (pattern[plain] || pattern[plain - 1] == '/'))
		plain--;
	const char *folder = arena_strndup(arena, pattern, plain), *rest = pattern + plain;
	/* git goes by a link's name only where the shell has come that way. */
	if (plain && entered && within(folder, entered, flags))
		folder = path_real_so_far(arena, arena_strndup(arena, entered, plain));
	const char *whole = place(arena, *pattern == '/' ? "" : "**/", folder,
				  text_ends(rest, "/") ? arena_printf(arena, "%s**", rest) : rest);
	vec_each(root, &plan->sweep.rules.roots) {
		const char *below = within(root->path, folder, flags);
		if (below)
			list_add_once(arena, texts,
				      place(arena, kind,
					    arena_printf(arena, "%s%s", root->at, below), rest));
		else if (!text_equal(root->at, root->path))
			add_moved(arena, plan, root, whole, flags, texts);
		else if (within(folder, root->path, flags))
			list_add_once(arena, texts, place(arena, kind, folder, rest));
	}
}

/* A login may be a token, and a view's remotes have none, so the host answers for each repository.
 */
static int add_by_login(struct arena *arena, const struct plan *plan, const char *pattern,
			string_list *texts, struct error *err)
{
	vec_each(folder, &plan->git_folders) {
		auto_arena struct arena own = { 0 };
		git_settings settings = { 0 };
		if (git_config_read(&own, AT_FDCWD, path_join(&own, *folder, "config"), NULL,
				    &settings, err) < 0)
			return -1;
		if (!vec_any(one, &settings,
			     text_equal(one->key, "remote.*.url") &&
				     matches(pattern, one->value, 0)))
			continue;
		add_repository(arena, plan, *folder, "", texts);
		add_repository(arena, plan, *folder, WORKTREES, texts);
	}
	return 0;
}

int git_conditions_inside(struct arena *arena, const struct plan *plan,
			  const struct git_condition *condition, string_list *texts,
			  struct error *err)
{
	const char *text = condition->text;
	if (!text) {
		add_repository(arena, plan, condition->folder, "", texts);
		if (condition->has_worktrees)
			add_repository(arena, plan, condition->folder, WORKTREES, texts);
	} else if (text_starts(text, BY_FOLDER)) {
		add_by_folder(arena, plan, BY_FOLDER, condition, texts);
	} else if (text_starts(text, BY_FOLDER_IN_ANY_CASE)) {
		add_by_folder(arena, plan, BY_FOLDER_IN_ANY_CASE, condition, texts);
	} else if (text_starts(text, BY_REMOTE) && strstr(text, "://") && strchr(text, '@')) {
		return add_by_login(arena, plan, text + strlen(BY_REMOTE), texts, err);
	} else {
		vec_push(arena, texts, text);
	}
	return 0;
}
