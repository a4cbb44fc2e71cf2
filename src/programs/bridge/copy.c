/* Copies the read-only mounts for a guest, as the workload would find them in the guarded view. */
#include <limits.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/walk.h"
#include "programs/bridge/bridge.h"
#include "wire/sync.h"

struct copier {
	struct guest_setup shares;
	const char *at;
	int to;
};

/* Whoever owns the copy, the workload can read it. A hidden file's is empty, and closed to it. */
static int copy_entry(int from_dir, const char *from, int to_dir, const char *to, bool is_blank)
{
	char target[PATH_MAX + 1] = "";
	struct stat st;
	if (fstatat(from_dir, from, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT || errno == EACCES ? 0 : -1;
	if (S_ISDIR(st.st_mode))
		return mkdirat(to_dir, to, 0755);
	if (S_ISLNK(st.st_mode))
		return readlinkat(from_dir, from, target, PATH_MAX) < 0
			       ? -1
			       : symlinkat(target, to_dir, to);
	if (!S_ISREG(st.st_mode))
		return 0;
	auto_close int in = is_blank ? -1 : open_regular(from_dir, from, O_NOFOLLOW);
	if (in < 0 && !is_blank && errno != EACCES)
		return -1;
	mode_t mode = in < 0 ? 0 : faccessat(from_dir, from, X_OK, 0) == 0 ? 0755 : 0644;
	auto_close int out = openat(to_dir, to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
	if (out < 0 || (in >= 0 && copy_content(in, out, st.st_size) < 0))
		return -1;
	return futimens(out, (struct timespec[]){ st.st_mtim, st.st_mtim });
}

static int copy_visited(void *user, struct walk_entry *entry, struct error *err)
{
	const struct copier *copier = user;
	const char *name;
	bool is_place = is_covered(&copier->shares, copier->at, entry->path);
	auto_close int parent = open_parent_beneath(copier->to, entry->path, &name);
	if (parent < 0 || copy_entry(entry->folder->fd, entry->name, parent, name, is_place) < 0)
		return fail_errno(err, "cannot copy %s", entry->path);
	return is_place ? WALK_SKIP : WALK_ON;
}

static int leave_empty(void *user, struct walk_entry *entry, struct error *err)
{
	return WALK_ON;
}

int copy_mounts(char **places, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct copier copier = { 0 };
	auto_close int copies = open(MOUNT_COPIES, O_PATH | O_CLOEXEC);
	umask(0);
	for (char **place = places; *place; place++)
		vec_push(&arena, **place == 'r' ? &copier.shares.mounts : &copier.shares.folders,
			 *place + 1);
	for (size_t i = 0; i < copier.shares.mounts.len; i++) {
		const char *name = arena_printf(&arena, "%zu", i);
		copier.at = copier.shares.mounts.at[i];
		if (copy_entry(AT_FDCWD, copier.at, copies, name, false) < 0)
			return fail_errno(err, "cannot copy %s", copier.at);
		auto_close int from = open(copier.at, O_PATH | O_DIRECTORY | O_CLOEXEC);
		auto_close int to = copier.to = open_beneath(copies, name, O_PATH);
		struct walker walker = { &copier, .visit = copy_visited,
					 .unreadable = leave_empty };
		if (from >= 0 && walk_tree(from, &walker, err) < 0)
			return fail_within(err, "%s", copier.at);
	}
	return 0;
}
