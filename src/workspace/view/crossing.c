#include "workspace/view/crossing.h"

#include <fcntl.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/scan/scan.h"
#include "workspace/scan/trail.h"

/* Beside the flags of survey.h. It is not inherited. */
#define IS_SUSPECT (1u << 30)

static unsigned flags_by_name(const struct crossing *crossing, const char *host_path,
			      bool is_folder)
{
	const struct path_rules *rules = &crossing->plan->sweep.rules;
	struct place place = place_of(rules, crossing->root, host_path, is_folder);
	struct secrecy secrecy = decide_secrecy(rules, &place);
	return (secrecy.shown ? IN_SHOWN : 0) | (secrecy.pattern ? IN_HIDDEN : 0) |
	       (secrecy.stated ? IN_STATED_HIDDEN : 0) | (secrecy.suspect ? IS_SUSPECT : 0);
}

static unsigned flags_at(const struct crossing *crossing, const char *path, bool is_folder)
{
	auto_arena struct arena arena = { 0 };
	const struct referral *own = referrals_find(crossing->referrals, path),
			      *above = referrals_find_above(crossing->referrals, path);
	unsigned flags =
		flags_by_name(crossing, path_join(&arena, crossing->root->path, path), is_folder);
	if (above && above->other_name)
		flags |= flags_by_name(crossing,
				       path_join(&arena, above->other_name,
						 path_within(above->path, path)),
				       is_folder) &
			 ~(unsigned)IN_SHOWN;
	return flags | (!own ? 0 : is_folder ? own->as_folder : own->as_file);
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
		crossing->folder_flags |= flags_at(crossing, above, true) & ~IS_SUSPECT;
	return crossing->folder_flags;
}

/* 0 for a name that crosses whatever the file holds. */
static unsigned secret_flags(struct crossing *crossing, const char *path, bool is_folder)
{
	unsigned flags = inherited_flags(crossing, path) | flags_at(crossing, path, is_folder);
	return flags & IN_SHOWN || !(flags & (IN_HIDDEN | IS_SUSPECT)) ? 0 : flags;
}

enum passage crossing_by_name(struct crossing *crossing, const char *path, bool is_folder)
{
	if (!secret_flags(crossing, path, is_folder))
		return CROSSES;
	return is_folder ? STAYS_OUT : CROSSES_BY_CONTENT;
}

struct referral crossing_follow_link(struct crossing *crossing, struct arena *arena,
				     const char *path)
{
	struct referral referral = { .as_file = secret_flags(crossing, path, false),
				     .as_folder = secret_flags(crossing, path, true) };
	const char *whole = path_join(arena, crossing->root->path, path);
	struct trail trail = { 0 };
	if (leads_to_secret(&crossing->plan->sweep.rules, path))
		referral.other_name = whole;
	if (referral.as_file || referral.as_folder || referral.other_name)
		trail_follow(arena, whole, &trail);
	if (!trail.links.len || !trail.end || path_within(trail.end, whole))
		return referral;
	struct subject target = subject_of(trail.end, false);
	if (referral.as_file & IN_STATED_HIDDEN ||
	    !patterns_match(&crossing->plan->sweep.rules.builtin->samples, &target))
		referral.path = trail.end;
	return referral;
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
	unsigned flags = secret_flags(crossing, path, false);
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
	*crossing = (struct crossing){ crossing->plan, crossing->root, crossing->referrals };
}
