#include "workspace/toolchains/finder.h"

#include <fnmatch.h>
#include <glob.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/node.h"
#include "workspace/scan/secret_content.h"
#include "workspace/scan/trail.h"

bool is_in_a_grant(struct arena *arena, const struct plan *plan, const char *path)
{
	struct trail trail;
	trail_follow(arena, path, &trail);
	vec_each(root, &plan->sweep.rules.roots)
		if (!trail.end || path_within(root->path, trail.end) ||
		    (root->write && vec_any(link, &trail.links, path_within(root->path, *link))))
			return true;
	return false;
}

static bool overlap(const char *left, const char *right)
{
	return path_within(left, right) || path_within(right, left);
}

/* Returns why the policy keeps this real path from the sandbox, or NULL. */
static const char *check_path(const struct finder *finder, const char *path, const struct stat *st)
{
	struct arena *arena = finder->arena;
	const struct policy *policy = finder->plan->policy;
	const struct node *entries = policy->task.never_touch.len
					     ? policy_node(policy->document, "task.never_touch")
					     : NULL;
	string_list kept = { 0 };
	struct error err;
	if (forbidden_check_root(arena, &finder->plan->forbidden, path, st, &err) < 0)
		return arena_printf(arena, "%s cannot be shown: %s", path, err.text);
	vec_each(text, &policy->task.never_touch)
		if (entries && strchr("/~.", **text))
			never_touch_paths(arena, entries->origin->base, *text, &kept, &err);
	if (vec_any(named, &kept, overlap(path_real_so_far(arena, *named), path)))
		return arena_printf(arena, "task.never_touch covers %s", path);
	if (vec_any(file, &policy->credential_files, path_within(path, *file)))
		return arena_printf(arena, "%s holds a credential of the broker", path);
	if (vec_any(folder, &policy->judge_folders, overlap(*folder, path)))
		return arena_printf(arena, "%s has a judge's files", path);
	/* It would show that grant's real files, past the guards. */
	if (vec_any(root, &finder->plan->sweep.rules.roots,
		    path_within(path, root->path) &&
			    (root->is_workspace || !text_equal(root->path, root->at))))
		return arena_printf(arena, "%s holds the workspace or a mount", path);
	return NULL;
}

static void add_share(struct finder *finder, const char *real, const char *at)
{
	struct share share = { real, at };
	if (stat(real, &share.st) < 0 ||
	    (!S_ISDIR(share.st.st_mode) && !S_ISREG(share.st.st_mode)) ||
	    vec_any(root, &finder->plan->sweep.rules.roots, path_within(root->at, at)))
		return;
	const char *refusal = check_path(finder, real, &share.st);
	finder->refusal = finder->refusal ? finder->refusal : refusal;
	share.id_mapped = geteuid() == 0 && share.st.st_uid == 0 && !(share.st.st_mode & S_IROTH);
	vec_push(finder->arena, &finder->found.shares, share);
}

void finder_show(struct finder *finder, const char *path)
{
	struct arena *arena = finder->arena;
	const char *real = path && *path == '/' ? path_real(arena, path) : NULL;
	if (!real || is_in_a_grant(arena, finder->plan, path))
		return;
	if (!is_system_path(arena, real))
		add_share(finder, real, real);
	path = path_clean(arena, "/", path);
	if (!text_equal(path, real) && !is_system_path(arena, path))
		vec_push(arena, &finder->found.links, (struct generated){ path, real, true });
}

static bool holds_credential(const char *path)
{
	auto_buf struct buf text = { 0 };
	return read_file(AT_FDCWD, path, MIB, &text) < 0
		       ? errno == EFBIG
		       : content_holds_credential(slice_of(&text));
}

void finder_show_settings(struct finder *finder, const char *path, const char *at)
{
	struct stat st;
	if (!path || stat(path, &st) < 0 || !S_ISREG(st.st_mode) ||
	    is_in_a_grant(finder->arena, finder->plan, path))
		return;
	const char *real = path_real_so_far(finder->arena, path);
	if (holds_credential(path))
		finder->refusal = arena_printf(
			finder->arena, "%s chooses its versions, and holds a credential", path);
	else if (!is_system_path(finder->arena, at))
		add_share(finder, real, at);
}

void finder_show_above(struct finder *finder, const char *name)
{
	const struct policy *policy = finder->plan->policy;
	if (!policy->workspace.path || !text_equal(policy->workspace.path, policy->workspace.at))
		return;
	for (const char *folder = policy->workspace.path;
	     strlen(folder = path_parent(finder->arena, folder)) > 1;) {
		const char *path = path_join(finder->arena, folder, name);
		struct stat st;
		/* A clone can bring a link to any file, and in /tmp anybody can make one. */
		if (lstat(path, &st) == 0 && S_ISREG(st.st_mode) &&
		    (st.st_uid == geteuid() || st.st_uid == 0))
			finder_show_settings(finder, path, path);
	}
}

void finder_hide(struct finder *finder, const char *folder, const char *pattern)
{
	auto_buf struct buf whole = { 0 };
	glob_t found = { 0 };
	for (const char *letter = folder; *letter; letter++)
		buf_printf(&whole, "%s%c", strchr("*?[{\\", *letter) ? "\\" : "", *letter);
	buf_printf(&whole, "/%s", pattern);
	glob(whole.data, GLOB_BRACE | GLOB_NOSORT, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		const char *path = holds_credential(found.gl_pathv[i])
					   ? path_real(finder->arena, found.gl_pathv[i])
					   : NULL;
		vec_each(share, &finder->found.shares)
			if (path && path_within(share->source, path))
				vec_push(finder->arena, &share->guards,
					 (struct guard){ path_within(share->source, path),
							 GUARD_MASK, true });
	}
	globfree(&found);
}

void finder_set(struct finder *finder, const char *name, const char *value)
{
	if (value)
		list_printf(finder->arena, &finder->found.variables, "%s=%s", name, value);
}

void finder_pass(struct finder *finder, const char *pattern)
{
	for (char **entry = environ; *entry; entry++)
		if (**entry == *pattern &&
		    fnmatch(pattern, arena_strndup(finder->arena, *entry, strcspn(*entry, "=")),
			    0) == 0)
			vec_push(finder->arena, &finder->found.variables,
				 arena_strdup(finder->arena, *entry));
}
