#include "base/tree.h"

#include <limits.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>

#include "base/text.h"
#include "base/walk.h"

/* Copies only the parts that hold data, so that a sparse file cannot fill the disk. */
int copy_content(int from, int to, off_t size)
{
	if (size == 0 || ioctl(to, FICLONE, from) == 0)
		return 0;
	for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) >= 0;) {
		off_t end = lseek(from, at, SEEK_HOLE);
		if (end < 0 || lseek(to, at, SEEK_SET) < 0)
			return -1;
		while (at < end) {
			ssize_t sent = sendfile(to, from, &at, (size_t)(end - at));
			if (sent <= 0)
				return sent < 0 ? -1 : ftruncate(to, size);
		}
		if (at == size)
			return 0;
	}
	return errno == ENXIO ? ftruncate(to, size) : -1;
}

int copy_attributes(int from, int to)
{
	ssize_t len = flistxattr(from, NULL, 0);
	int count = 0;
	if (len <= 0)
		return 0;
	auto_free char *names = must_have(malloc(XATTR_LIST_MAX + XATTR_SIZE_MAX));
	char *value = names + XATTR_LIST_MAX;
	len = flistxattr(from, names, XATTR_LIST_MAX);
	for (const char *name = names; name < names + MAX(len, 0); name += strlen(name) + 1) {
		if (!text_starts(name, "user.") || text_starts(name, OVERLAY_ATTRIBUTES))
			continue;
		ssize_t size = fgetxattr(from, name, value, XATTR_SIZE_MAX);
		count += size >= 0;
		if (size >= 0)
			fsetxattr(to, name, value, (size_t)size, 0);
	}
	return count;
}

/* Root copies on behalf of a workspace's owner, who must still own the result. */
static int keep_owner(int dir, const char *name, const struct stat *st)
{
	return geteuid() ? 0
			 : fchownat(dir, name, st->st_uid, st->st_gid,
				    AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
}

/* Copies one entry; a folder is made empty, and open to its owner. */
static int copy_entry(int from_dir, const char *from, int to_dir, const char *to, struct stat *st)
{
	if (fstatat(from_dir, from, st, AT_SYMLINK_NOFOLLOW) < 0)
		return -1;
	if (S_ISDIR(st->st_mode))
		return mkdirat(to_dir, to, (st->st_mode & 0777) | S_IRWXU) < 0
			       ? -1
			       : keep_owner(to_dir, to, st);
	if (S_ISLNK(st->st_mode)) {
		char target[PATH_MAX + 1] = { 0 };
		if (readlinkat(from_dir, from, target, PATH_MAX) < 0 ||
		    symlinkat(target, to_dir, to) < 0)
			return -1;
		return keep_owner(to_dir, to, st);
	}
	if (!S_ISREG(st->st_mode))
		return 0;
	auto_close int in = open_regular(from_dir, from, O_NOFOLLOW);
	if (in < 0)
		return -1;
	auto_close int out = openat(to_dir, to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (out < 0 || copy_content(in, out, st->st_size) < 0 || keep_owner(out, "", st) < 0 ||
	    fchmod(out, st->st_mode & 0777) < 0)
		return -1;
	return futimens(out, (struct timespec[]){ st->st_atim, st->st_mtim });
}

static int copy_visited(void *user, struct walk_entry *entry, struct error *err)
{
	const char *name;
	struct stat st;
	auto_close int to_dir = open_parent_beneath(*(int *)user, entry->path, &name);
	if (to_dir < 0 || copy_entry(entry->folder->fd, entry->name, to_dir, name, &st) < 0)
		return fail_errno(err, "cannot copy %s", entry->path);
	return WALK_ON;
}

int tree_copy(int from_dir, const char *from, int to_dir, const char *to, struct error *err)
{
	struct stat st;
	if (copy_entry(from_dir, from, to_dir, to, &st) < 0)
		return fail_errno(err, "cannot copy to %s", to);
	if (!S_ISDIR(st.st_mode))
		return 0;
	auto_close int source = open_beneath(from_dir, from, O_PATH | O_DIRECTORY);
	auto_close int target = open_beneath(to_dir, to, O_PATH | O_DIRECTORY);
	if (source < 0 || target < 0)
		return fail_errno(err, "cannot copy to %s", to);
	return walk_tree(source,
			 &(struct walker){ .user = &target, .force = true, .visit = copy_visited },
			 err);
}

int tree_move(int from_dir, const char *from, int to_dir, const char *to, struct error *err)
{
	if (renameat2(from_dir, from, to_dir, to, RENAME_NOREPLACE) == 0)
		return 0;
	/* EINVAL: no RENAME_NOREPLACE here. EACCES: a folder that is closed to its owner. */
	if (errno != EXDEV && errno != EINVAL && errno != EACCES)
		return fail_errno(err, "cannot move it");
	struct stat st;
	if (fstatat(to_dir, to, &st, AT_SYMLINK_NOFOLLOW) == 0) {
		errno = EEXIST;
		return fail_errno(err, "cannot move it");
	}
	if (tree_copy(from_dir, from, to_dir, to, err) == 0)
		return tree_remove(from_dir, from, err);
	struct error ignored;
	if (err->code != EEXIST)
		tree_remove(to_dir, to, &ignored);
	return -1;
}

static int open_for_removal(void *user, struct walk_folder *folder, struct error *err)
{
	if (!(folder->st.st_mode & S_IWUSR))
		fchmod(folder->fd, S_IRWXU);
	return WALK_ON;
}

static int remove_visited(void *user, struct walk_entry *entry, struct error *err)
{
	if (entry->type != DT_DIR && unlinkat(entry->folder->fd, entry->name, 0) < 0 &&
	    errno != ENOENT)
		return fail_errno(err, "cannot remove %s", entry->path);
	return WALK_ON;
}

static int remove_emptied(void *user, struct walk_entry *entry, struct error *err)
{
	if (unlinkat(entry->folder->fd, entry->name, AT_REMOVEDIR) < 0 && errno != ENOENT)
		return fail_errno(err, "cannot remove %s", entry->path);
	return WALK_ON;
}

int tree_remove(int dir, const char *name, struct error *err)
{
	static const struct walker remover = {
		.force = true,
		.enter = open_for_removal,
		.visit = remove_visited,
		.leave = remove_emptied,
	};
	if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
		return 0;
	bool is_folder = errno == EISDIR;
	/* An empty one goes even when no descriptor is left. */
	if (is_folder && unlinkat(dir, name, AT_REMOVEDIR) == 0)
		return 0;
	auto_close int folder = is_folder ? open_beneath(dir, name, O_PATH | O_DIRECTORY) : -1;
	if (folder >= 0 && walk_tree(folder, &remover, err) < 0)
		return -1;
	if (folder < 0 || unlinkat(dir, name, AT_REMOVEDIR) < 0)
		return fail_errno(err, "cannot remove %s", name);
	return 0;
}

int list_folder(struct arena *arena, int dir, const char *path, string_list *names)
{
	auto_close int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return -1;
	_Alignas(struct dirent64) char listing[8192];
	ssize_t got;
	while ((got = getdents64(fd, listing, sizeof listing)) > 0) {
		const struct dirent64 *item;
		for (ssize_t at = 0; at < got; at += item->d_reclen) {
			item = (void *)(listing + at);
			if (item->d_name[0] != '.')
				vec_push(arena, names, arena_strdup(arena, item->d_name));
		}
	}
	return (int)got;
}

bool is_empty_folder(int root, const char *path)
{
	struct walk_folder folder = { 0 };
	auto_close int fd = open_beneath(root, path, O_RDONLY | O_DIRECTORY);
	bool is_empty = fd >= 0 && walk_folder_list(&folder, fd) == 0;
	for (size_t at = 0, count = 0; is_empty && at < folder.listing.len;
	     at += ((struct dirent64 *)(void *)(folder.listing.data + at))->d_reclen)
		is_empty = ++count <= 2;
	buf_free(&folder.listing);
	return is_empty;
}
