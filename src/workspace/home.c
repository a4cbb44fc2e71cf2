/* What cordon puts into the home inside. In one that lasts, an earlier run may have left anything.
 */
#include <sodium.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "workspace/lasting.h"

/* One that exists is only marked as new, since a client may take an old one for a stale cache. */
static int seed_file(struct arena *arena, int home, const struct client_file *file)
{
	const char *name = path_name(file->path);
	auto_close int folder = make_dirs_beneath(home, path_parent(arena, file->path), 0700);
	/* A link or a file is in the way, which is the agent's own affair. */
	if (folder < 0)
		return errno == ELOOP || errno == ENOTDIR || errno == EACCES ? 0 : -1;
	return utimensat(folder, name, NULL, AT_SYMLINK_NOFOLLOW) == 0 || errno == EACCES
		       ? 0
		       : create_file(folder, name, 0600, file->text, strlen(file->text));
}

/* A scratch home gets links to the files. home is -1 for that. */
static int add_settings(struct workspace *workspace, int home)
{
	struct arena *arena = workspace->context->arena;
	vec_each(file, &workspace->context->policy->client.files) {
		const char *generated = path_join(arena, CORDON_FOLDER "/home", file->path);
		if (*file->path == '/') {
			view_add_file(arena, &workspace->view, file->path, file->text);
		} else if (home < 0) {
			view_add_file(arena, &workspace->view, generated, file->text);
			vec_push(arena, &workspace->view.home_links,
				 (struct generated){ file->path, generated, true });
		} else if (seed_file(arena, home, file) < 0) {
			return -1;
		}
	}
	return 0;
}

/* Moves aside whatever would keep the share from being mounted. A link holds no data. */
static int clear_way(struct workspace *workspace, int home, const struct share *share)
{
	struct arena *arena = workspace->context->arena;
	auto_close int folder = open_beneath(home, "", O_PATH);
	char *rest = arena_strdup(arena, path_within(SANDBOX_HOME, share->at));
	for (struct stat st; folder >= 0 && rest;) {
		const char *name = strsep(&rest, "/");
		if (fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
			return 0;
		if (S_ISLNK(st.st_mode))
			return unlinkat(folder, name, 0);
		if (S_ISDIR(st.st_mode) != (rest || S_ISDIR(share->st.st_mode))) {
			const char *aside =
				arena_printf(arena, "%s.%08x", name, randombytes_random());
			list_printf(arena, &workspace->plan.notices,
				    "%s was in the way of %s, so it is now named %s", name,
				    share->at, aside);
			return renameat2(folder, name, folder, aside, RENAME_NOREPLACE);
		}
		auto_close int above = folder;
		folder = open_beneath(above, name, O_PATH);
	}
	return 0;
}

/* Removes what is only empty folders, such as the mount points of an earlier run's caches. */
static bool remove_if_blank(struct arena *arena, int parent, const char *name, unsigned depth)
{
	auto_close int folder = open_beneath(parent, name, O_RDONLY | O_DIRECTORY);
	string_list names = { 0 };
	if (folder >= 0 && depth)
		list_folder(arena, folder, ".", &names);
	return !vec_any(below, &names, !remove_if_blank(arena, folder, *below, depth - 1)) &&
	       unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

static void link_mount(struct workspace *workspace, int home, const struct generated *link)
{
	struct arena *arena = workspace->context->arena;
	const char *name = path_name(link->path);
	auto_close int parent = make_dirs_beneath(home, path_parent(arena, link->path), 0700);
	struct stat st;
	/* The link of an outer mount leads there already. */
	if (parent < 0 && errno == ELOOP)
		return;
	if (fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(st.st_mode))
		unlinkat(parent, name, 0);
	remove_if_blank(arena, parent, name, 4);
	if (symlinkat(link->content, parent, name) < 0)
		list_printf(arena, &workspace->plan.notices,
			    "~/%s inside is the agent's own, so that mount is only at %s",
			    link->path, link->content);
}

int home_prepare(struct workspace *workspace, struct error *err)
{
	const struct view *view = &workspace->view;
	const char *source = NULL;
	vec_each(share, &view->shares)
		if (share->is_ours && text_equal(share->at, SANDBOX_HOME))
			source = share->source;
	auto_close int home = source ? open(source, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
	int status = source && home < 0 ? -1 : 0;
	vec_each(share, &view->shares)
		if (home >= 0 && status == 0 && text_starts(share->at, SANDBOX_HOME "/") &&
		    (share->is_ours || workspace->home.path))
			status = clear_way(workspace, home, share);
	vec_each(link, &view->home_links)
		if (home >= 0)
			link_mount(workspace, home, link);
	return status < 0 || add_settings(workspace, home) < 0
		       ? fail_errno(err, "cannot prepare the home that lasts at %s", source)
		       : 0;
}
