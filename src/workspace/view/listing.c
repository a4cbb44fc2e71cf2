#include "workspace/view/listing.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#include "base/path.h"
#include "base/walk.h"

struct branch {
	struct lister *lister;
	const char *top;
};

static int add(struct lister *lister, const char *path, const struct stat *st, struct error *err)
{
	const struct original *known =
		S_ISDIR(st->st_mode) ? originals_find(lister->baseline, path) : NULL;
	if (is_draft_name(path_name(path)))
		return WALK_SKIP;
	if (stage_check_size(lister->entries.len, &lister->path_bytes, path, err) < 0)
		return WALK_FAIL;
	if (!lister->only_links || S_ISLNK(st->st_mode))
		vec_push(lister->arena, &lister->entries, original_of(path, st));
	return known && known->flags & LEFT_OUT ? WALK_SKIP : WALK_ON;
}

static int visit(void *user, struct walk_entry *entry, struct error *err)
{
	const struct branch *branch = user;
	struct lister *lister = branch->lister;
	struct stat st;
	if (lister->only_links && entry->type != DT_LNK && entry->type != DT_DIR)
		return WALK_ON;
	if (lister->is_wanted && !lister->is_wanted(lister->user))
		return fail(err, "it was interrupted");
	if (fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? WALK_SKIP
				       : fail_errno(err, "cannot examine %s", entry->path);
	return add(lister, path_join(lister->arena, branch->top, entry->path), &st, err);
}

/* What cannot be seen must not pass for deleted. */
static void assume_unchanged(struct lister *lister, const char *path)
{
	original_list known = originals_within(lister->baseline, path);
	vec_each(original, &known)
		if (strlen(original->path) > strlen(path) && !lister->only_links)
			vec_push(lister->arena, &lister->entries, *original);
}

static int unreadable(void *user, struct walk_entry *entry, struct error *err)
{
	const struct branch *branch = user;
	assume_unchanged(branch->lister,
			 path_join(branch->lister->arena, branch->top, entry->path));
	return WALK_ON;
}

int list_host(struct lister *lister, const char *path, struct error *err)
{
	struct branch branch = { lister, path };
	struct walker walker = {
		.user = &branch, .restless = true, .visit = visit, .unreadable = unreadable
	};
	struct stat st;
	auto_close int handle = open_beneath(lister->host, path, O_PATH | O_NOFOLLOW);
	if (handle < 0 && errno == EACCES) {
		original_list known = originals_within(lister->baseline, path);
		known.len = lister->only_links ? 0 : known.len;
		vec_extend(lister->arena, &lister->entries, &known);
		return 0;
	}
	if (handle < 0 || fstat(handle, &st) < 0)
		return errno == ENOENT || errno == ENOTDIR || errno == ELOOP
			       ? 0
			       : fail_errno(err, "cannot examine %s", path);
	int step = *path ? add(lister, path, &st, err) : WALK_ON;
	if (step != WALK_ON || !S_ISDIR(st.st_mode))
		return step == WALK_FAIL ? -1 : 0;
	if (walk_tree(handle, &walker, err) == 0)
		return 0;
	if (err->code != EACCES)
		return -1;
	assume_unchanged(lister, path);
	return 0;
}
