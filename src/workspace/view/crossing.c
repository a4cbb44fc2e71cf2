#include "workspace/view/crossing.h"

#include <fcntl.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/scan/scan.h"

static struct secrecy secrecy_at(const struct crossing *crossing, const char *path, bool is_folder)
{
	auto_arena struct arena arena = { 0 };
	const struct path_rules *rules = &crossing->plan->sweep.rules;
	struct place place = place_of(rules, crossing->root,
				      path_join(&arena, crossing->root->path, path), is_folder);
	return decide_secrecy(rules, &place);
}

static unsigned flags_of(struct secrecy secrecy)
{
	return (secrecy.shown ? IN_SHOWN : 0) | (secrecy.pattern ? IN_HIDDEN : 0) |
	       (secrecy.stated ? IN_STATED_HIDDEN : 0);
}

static unsigned inherited_flags(struct crossing *crossing, const char *path)
{
	const char *name = path_name(path);
	size_t len = name == path ? 0 : (size_t)(name - path) - 1;
	if (crossing->folder && strlen(crossing->folder) == len &&
	    memcmp(crossing->folder, path, len) == 0)
		return crossing->folder_flags;
	auto_arena struct arena arena = { 0 };
	crossing->folder = arena_strndup(&crossing->arena, path, len);
	crossing->folder_flags = 0;
	for (const char *above = crossing->folder; *above; above = path_parent(&arena, above))
		crossing->folder_flags |= flags_of(secrecy_at(crossing, above, true));
	return crossing->folder_flags;
}

enum passage crossing_by_name(struct crossing *crossing, const char *path, bool is_folder)
{
	struct secrecy secrecy = secrecy_at(crossing, path, is_folder);
	unsigned flags = inherited_flags(crossing, path) | flags_of(secrecy);
	if (flags & IN_SHOWN || (!(flags & IN_HIDDEN) && !secrecy.suspect))
		return CROSSES;
	return is_folder ? STAYS_OUT : CROSSES_BY_CONTENT;
}

int crossing_is_tracked(struct crossing *crossing, const char *path, struct slice content,
			struct error *err)
{
	struct arena *arena = &crossing->arena;
	const char *whole = path_join(arena, crossing->root->path, path), *tree = whole, *outside;
	do
		tree = path_parent(arena, tree);
	while (path_within(crossing->root->path, tree) &&
	       faccessat(AT_FDCWD, path_join(arena, tree, ".git"), F_OK, AT_SYMLINK_NOFOLLOW) < 0);
	const char *folder =
		path_within(crossing->root->path, tree)
			? git_folder_of(arena, &crossing->plan->sweep.rules, tree, &outside)
			: NULL;
	bool is_read = folder && crossing->repository && text_equal(crossing->repository, folder);
	if (!folder || (!is_read && !git_index_may_mention(folder, path_within(tree, whole))))
		return 0;
	if (!is_read && git_index_read(arena, folder, &crossing->index, err) < 0)
		return -1;
	crossing->repository = folder;
	const struct git_entry *entry = git_index_find(&crossing->index, path_within(tree, whole));
	return entry && git_entry_has_content(entry, content);
}

/* The same exceptions as the scan makes. */
int crossing_by_content(struct crossing *crossing, const char *path, struct slice content,
			struct error *err)
{
	unsigned flags =
		inherited_flags(crossing, path) | flags_of(secrecy_at(crossing, path, false));
	if ((!(flags & IN_HIDDEN) && !content_holds_credential(content)) ||
	    (!(flags & IN_STATED_HIDDEN) && text_is_public_keys(path, content)))
		return 1;
	return crossing_is_tracked(crossing, path, content, err);
}

bool is_closed_to_workload(const struct stage *stage, int handle, const struct stat *st)
{
	mode_t needed = S_ISDIR(st->st_mode) ? S_IROTH | S_IXOTH : S_IROTH;
	bool in_group = st->st_gid == stage->owner.gid && (st->st_gid || !stage->owner.uid);
	if (S_ISLNK(st->st_mode))
		return false;
	if (geteuid() == 0)
		return st->st_uid != stage->owner.uid &&
		       (st->st_mode >> (in_group ? 3 : 0) & needed) != needed;
	if (st->st_uid == geteuid())
		return (st->st_mode >> 6 & needed) != needed;
	return access(fd_path(handle).text, S_ISDIR(st->st_mode) ? R_OK | X_OK : R_OK) < 0;
}

void crossing_close(struct crossing *crossing)
{
	arena_free(&crossing->arena);
	*crossing = (struct crossing){ crossing->plan, crossing->root };
}
