#include "workspace/apply/objects.h"

#include "base/path.h"
#include "base/text.h"
#include "workspace/git/folder.h"

static const struct original *find_in(const struct stage *stage, struct slice folder,
				      const char *name)
{
	auto_buf struct buf path = { 0 };
	buf_add(&path, folder.ptr, folder.len);
	buf_add_text(&path, name);
	return stage_find(stage, path.data);
}

/* git knows its folders by what they hold, so bare repositories and submodules count too. */
static bool is_git_folder(const struct stage *stage, struct slice folder)
{
	return find_in(stage, folder, "HEAD") && find_in(stage, folder, "objects") &&
	       find_in(stage, folder, "refs");
}

/* The git folder, with its last slash, in whose object store the path lies. */
static bool find_store(const struct stage *stage, const char *path, struct slice *folder)
{
	static const char *const stores[] = { "objects", "lfs/objects", "annex/objects" };
	for (const char *name = path; name; name = strchr(name, '/'), name += name != NULL) {
		*folder = (struct slice){ (const uint8_t *)path, (size_t)(name - path) };
		array_each(store, stores)
			if ((path_within(*store, name) || path_within(name, *store)) &&
			    is_git_folder(stage, *folder))
				return true;
	}
	return false;
}

bool is_in_object_store(const struct stage *stage, const char *path)
{
	struct slice folder;
	return find_store(stage, path, &folder);
}

bool is_of_worktree(const struct stage *stage, const char *path)
{
	const char *part = git_part(stage, path);
	return part && path_within("worktrees", part);
}

/*
 * The git folder that this change ends, by deleting or replacing its HEAD; or NULL. That of a
 * worktree counts: git inside prunes it if the worktree itself is out of sight.
 */
static const char *ended_repository(const struct stage *stage, const struct staged_change *change)
{
	const char *name = path_name(change->path);
	struct slice folder = { (const uint8_t *)change->path, (size_t)(name - change->path) };
	return (!change->mode || S_ISDIR(change->mode)) && text_equal(name, "HEAD") &&
			       (is_git_folder(stage, folder) || find_in(stage, folder, "commondir"))
		       ? path_parent(stage->arena, change->path)
		       : NULL;
}

/*
 * `rm -rf .git; git init` ends one too. `git gc` also deletes objects, but nothing except `git
 * init` writes the description again.
 */
static const char *replaced_repository(const struct stage *stage,
				       const struct staged_change *change)
{
	struct slice folder;
	if (change->mode || S_ISDIR(change->before->mode) ||
	    !find_store(stage, change->path, &folder))
		return NULL;
	const struct original *description = find_in(stage, folder, "description");
	return description && description->is_rewritten
		       ? arena_strndup(stage->arena, change->path, folder.len - (folder.len > 0))
		       : NULL;
}

/* A synced run may remove a repository that it or a build has cloned, since undo brings it back. */
static bool is_kept_from_deletion(const struct stage *stage, const char *folder)
{
	return !stage->is_synced || stage->is_git_folder || !*folder || path_within(".git", folder);
}

static void mark_ended_repositories(const struct stage *stage, struct comparison *comparison)
{
	vec_each(head, &comparison->changes) {
		const char *ended = head->removes_history ? NULL : ended_repository(stage, head);
		const char *folder =
			ended || head->removes_history ? ended : replaced_repository(stage, head);
		if (!folder || (!ended && !is_kept_from_deletion(stage, folder)))
			continue;
		struct staged_change *change = head;
		while (change > comparison->changes.at &&
		       (!*folder || path_within(folder, change[-1].path)))
			change--;
		for (; change->path && (!*folder || path_within(folder, change->path)); change++) {
			change->ends_repository = true;
			change->removes_history =
				is_kept_from_deletion(stage, folder) && (change->before || !ended);
		}
	}
}

void keep_host_objects(const struct stage *stage, struct comparison *comparison)
{
	size_t kept = 0;
	mark_ended_repositories(stage, comparison);
	vec_each(change, &comparison->changes) {
		bool is_object = change->before && is_in_object_store(stage, change->path);
		/* That file names other folders whose objects the repository uses. */
		change->removes_history |=
			is_object && text_ends(change->path, "objects/info/alternates");
		if (!is_object || change->removes_history || change->ends_repository)
			comparison->changes.at[kept++] = *change;
	}
	if (kept < comparison->changes.len)
		comparison->changes.at[kept] = (struct staged_change){ 0 };
	comparison->changes.len = kept;
}
