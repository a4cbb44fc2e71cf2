/* The thread has the workload's own permissions, so a caller that lies to it gains nothing. */
#include "programs/init/renames.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/walk.h"
#include "confine/restrict.h"
#include "programs/init/intercept.h"
#include "wire/sync.h"

/* One of a call's two paths. */
struct place {
	char path[PATH_MAX];
	const char *name;
	bool has_slash; /* at its end, which only a folder's may have */
	int folder;
	struct statx of_folder;
};

static void place_close(struct place *place)
{
	close_fd(&place->folder);
}

/* Below /proc and /dev, a path could mean another file to this thread than to the caller. */
static bool place_open(pid_t caller, uint64_t base, uint64_t address, struct place *place)
{
	char *path = place->path, start[64];
	struct iovec own = { path, PATH_MAX },
		     theirs = { (void *)(uintptr_t)address, PATH_MAX }; /* NOLINT(*-int-to-ptr) */
	ssize_t got = process_vm_readv(caller, &own, 1, &theirs, 1, 0);
	if (got <= 0 || !memchr(path, '\0', (size_t)got) || path_within("/proc", path) ||
	    (path_within("/dev", path) && !path_within("/dev/shm", path)))
		return false;
	place->has_slash = text_ends(path, "/");
	for (size_t len = strlen(path); len > 1 && path[len - 1] == '/';)
		path[--len] = '\0';
	place->name = path_name(path);
	if ((int)base == AT_FDCWD)
		snprintf(start, sizeof start, "/proc/%d/cwd/", caller);
	else
		snprintf(start, sizeof start, "/proc/%d/fd/%d/", caller, (int)base);
	auto_buf struct buf folder = { 0 };
	buf_printf(&folder, "%s%.*s", path[0] == '/' ? "" : start, (int)(place->name - path), path);
	place->folder = open(folder.data, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return statx(place->folder, "", AT_EMPTY_PATH, STATX_MNT_ID, &place->of_folder) == 0;
}

static mode_t type_of(const struct place *place)
{
	struct stat st;
	return fstatat(place->folder, place->name, &st, AT_SYMLINK_NOFOLLOW) == 0
		       ? st.st_mode & S_IFMT
		       : 0;
}

struct twin {
	struct reach reach;
	uint64_t mount;
};

static int link_entry(void *user, struct walk_entry *entry, struct error *err)
{
	struct twin *twin = user;
	const char *name;
	struct statx st;
	int folder = reach_parent(&twin->reach, entry->path, &name);
	if (folder < 0 ||
	    statx(entry->folder->fd, name, AT_SYMLINK_NOFOLLOW, STATX_MNT_ID, &st) < 0)
		return fail_errno(err, "cannot examine it");
	errno = EBUSY;
	if (st.stx_mnt_id != twin->mount ||
	    (entry->type == DT_DIR ? mkdirat(folder, name, S_IRWXU)
				   : linkat(entry->folder->fd, name, folder, name, 0)) < 0)
		return fail_errno(err, "cannot link it");
	return WALK_ON;
}

static int dress_folder(void *user, struct walk_folder *folder, struct error *err)
{
	struct twin *twin = user;
	auto_close int made = open_beneath(twin->reach.top, folder->path, O_RDONLY | O_DIRECTORY);
	copy_attributes(folder->fd, made);
	return reach_owe(&twin->reach, folder->path, folder->st.st_mode, &folder->st.st_mtim) < 0
		       ? fail_errno(err, "cannot note its mode")
		       : WALK_ON;
}

/* A file that was made in the old folder meanwhile must not go with it. */
static int move_entry(void *user, struct walk_entry *entry, struct error *err)
{
	struct twin *twin = user;
	const char *name;
	int folder = reach_parent(&twin->reach, entry->path, &name);
	if (entry->type == DT_DIR)
		mkdirat(folder, name, S_IRWXU);
	else if (linkat(entry->folder->fd, name, folder, name, 0) < 0 && errno != EEXIST)
		return fail_errno(err, "cannot link it");
	else
		unlinkat(entry->folder->fd, name, 0);
	return WALK_ON;
}

/* Its files get second names in a twin, so a full disk leaves the folder as it was. */
static int make_anew(const struct place *place)
{
	static unsigned serial;
	char name[64];
	struct error err = { 0 };
	snprintf(name, sizeof name, ".cordon-moving-%u", serial++);
	auto_close int folder = open_beneath(place->folder, place->name, O_PATH | O_DIRECTORY);
	if (folder < 0 || mkdirat(place->folder, name, S_IRWXU) < 0)
		return errno;
	auto_close int top = open_beneath(place->folder, name, O_PATH | O_DIRECTORY);
	struct twin twin = { NEW_REACH(top, S_IRWXU), place->of_folder.stx_mnt_id };
	struct walker walker = {
		.user = &twin, .force = true, .visit = link_entry, .enter = dress_folder
	};
	int status = walk_tree(folder, &walker, &err), code = err.code;
	walker = (struct walker){ .user = &twin, .force = true, .visit = move_entry };
	bool is_emptied = status == 0 && walk_tree(folder, &walker, &err) == 0;
	reach_end(&twin.reach);
	if (status < 0) {
		tree_remove(place->folder, name, &err);
		return code == ENOSPC || code == EDQUOT || code == EBUSY ? code : EXDEV;
	}
	/* If the old one will not go, the twin stays too, since it has what is gone from there. */
	if (!is_emptied || tree_remove(place->folder, place->name, &err) < 0)
		return err.code ? err.code : EBUSY;
	return renameat(place->folder, name, place->folder, place->name) < 0 ? errno : 0;
}

static int try_rename(const struct place *from, const struct place *to, unsigned flags)
{
	return renameat2(from->folder, from->name, to->folder, to->name, flags) < 0 ? errno : 0;
}

static int rename_folder(const struct place *from, const struct place *to, unsigned flags)
{
	int code = try_rename(from, to, flags);
	if (code == EXDEV && S_ISDIR(type_of(from)) && !(code = make_anew(from)))
		code = try_rename(from, to, flags);
	if (code == EXDEV && flags & RENAME_EXCHANGE && S_ISDIR(type_of(to)) &&
	    !(code = make_anew(to)))
		code = try_rename(from, to, flags);
	return code;
}

/*
 * A file of the lower layer keeps its inode number under its old name, and has another under the
 * new. So the old name is linked again. `git clone` compares with the number from before the call,
 * and copies its objects if it cannot link them.
 */
static int link_file(const struct place *from, const struct place *to)
{
	struct stat before, after;
	if (fstatat(from->folder, from->name, &before, AT_SYMLINK_NOFOLLOW) < 0 ||
	    linkat(from->folder, from->name, to->folder, to->name, 0) < 0)
		return errno;
	if (fstatat(to->folder, to->name, &after, AT_SYMLINK_NOFOLLOW) < 0 ||
	    after.st_ino == before.st_ino)
		return 0;
	if (strstr(from->path, "/objects/") && strstr(to->path, "/objects/"))
		return unlinkat(to->folder, to->name, 0) == 0 ? EXDEV : 0;
	if (unlinkat(from->folder, from->name, 0) == 0 &&
	    linkat(to->folder, to->name, from->folder, from->name, 0) < 0) {
		int cause = errno;
		renameat(to->folder, to->name, from->folder, from->name);
		return cause;
	}
	return 0;
}

/* Returns the call's errno, or PASS_ON. */
static int act_for(const struct seccomp_notif *call)
{
	const __u64 *words = call->data.args;
	int number = call->data.nr;
	bool has_bases = true, links = number == SYS_linkat;
#ifdef SYS_rename
	has_bases = number != SYS_rename && number != SYS_link;
	links |= number == SYS_link;
#endif
	unsigned flags = number == SYS_renameat2 || number == SYS_linkat ? (unsigned)words[4] : 0;
	AUTO(place_close) struct place from = { .folder = -1 };
	AUTO(place_close) struct place to = { .folder = -1 };
	struct statfs fs;
	pid_t caller = (pid_t)call->pid;
	if (!place_open(caller, has_bases ? words[0] : (uint64_t)AT_FDCWD, words[has_bases], &from))
		return PASS_ON;
	mode_t type = type_of(&from);
	if ((links ? !S_ISREG(type) || from.has_slash
		   : !S_ISDIR(type) && !(flags & RENAME_EXCHANGE)) ||
	    fstatfs(from.folder, &fs) < 0 || fs.f_type != OVERLAYFS_SUPER_MAGIC ||
	    !place_open(caller, has_bases ? words[2] : (uint64_t)AT_FDCWD, words[has_bases ? 3 : 1],
			&to) ||
	    (links && to.has_slash) || from.of_folder.stx_mnt_id != to.of_folder.stx_mnt_id ||
	    !intercept_is_current(call))
		return PASS_ON;
	return links ? link_file(&from, &to) : rename_folder(&from, &to, flags);
}

int renames_start(struct error *err)
{
	return intercept_start(listen_for_renames, act_for, err);
}
