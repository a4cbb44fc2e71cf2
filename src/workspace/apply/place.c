#include "workspace/apply/place.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/walk.h"
#include "workspace/apply/configs.h"
#include "workspace/apply/objects.h"
#include "workspace/git/folder.h"

const char *draft_name(const struct stage *stage)
{
	return arena_printf(stage->arena, DRAFT_PREFIX "%s" DRAFT_SUFFIX, stage->run->id);
}

void tidy_up(const struct stage *stage, int trace_file)
{
	struct arena *arena = stage->arena;
	auto_buf struct buf text = { 0 };
	struct slice line;
	struct stat st;
	read_all(trace_file, STAGE_MOST_PATH_BYTES, &text);
	struct slice rest = slice_of(&text);
	json_auto_t *trace = slice_take_until(&rest, '\n', &line) ? json_parse(line) : NULL;
	const char *path = json_get_path(arena, trace, "folder");
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	auto_close int folder = path && path[0] == '/' ? entry_open(slash, path + 1, &st) : -1;
	if (folder < 0 || !S_ISDIR(st.st_mode))
		return;
	struct error ignored;
	tree_remove(folder, draft_name(stage), &ignored);
	mode_t mode = (mode_t)json_get_int(trace, "mode") & 07777;
	if ((st.st_mode & 07777) != mode && (st.st_mode & 07777) == (mode | S_IRWXU))
		chmod(fd_path(folder).text, mode);
}

static int leave_trace(const struct applier *applier, const char *folder, mode_t mode)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf line = { 0 };
	const char *path = path_join(&arena, applier->to.path, folder);
	json_auto_t *trace = json_pack("{si}", "mode", (int)mode);
	json_put_bytes(trace, "folder", path, strlen(path));
	json_add_line(&line, trace);
	return lseek(applier->trace, 0, SEEK_SET) < 0
		       ? -1
		       : write_all(applier->trace, line.data, line.len);
}

void leave_folder(struct applier *applier)
{
	if (applier->is_forced)
		chmod(fd_path(applier->folder).text, applier->folder_mode);
	applier->is_forced = false;
	close_fd(&applier->folder);
}

/* A folder that its owner has made read-only is opened while the work in it lasts. */
int enter_folder(struct applier *applier, const char *path)
{
	struct stat st;
	if (applier->folder >= 0 && text_equal(applier->folder_path, path))
		return 0;
	leave_folder(applier);
	auto_close int folder = entry_open(applier->to.fd, path, &st);
	if (folder >= 0 && !S_ISDIR(st.st_mode)) {
		errno = ENOENT;
		return -1;
	}
	if (folder < 0 || leave_trace(applier, path, st.st_mode & 07777) < 0)
		return -1;
	applier->folder_mode = st.st_mode & 07777;
	applier->is_forced = geteuid() != 0 && (st.st_mode & S_IRWXU) != S_IRWXU &&
			     chmod(fd_path(folder).text, applier->folder_mode | S_IRWXU) == 0;
	applier->passes_on =
		applier->job->kind == EXPORT_SYNC &&
		(st.st_mode & S_ISGID ||
		 getxattr(fd_path(folder).text, "system.posix_acl_default", NULL, 0) > 0);
	applier->folder_path = path;
	applier->folder = take_fd(&folder);
	return 0;
}

/* old is the file that is replaced, or NULL. Its group stays, since that decides who may read. */
static int give_to_owner(const struct applier *applier, int handle, const struct found *old)
{
	const struct stage *stage = applier->stage;
	if (geteuid() == 0)
		return fchownat(handle, "", stage->owner.uid, old ? old->group : stage->owner.gid,
				AT_EMPTY_PATH);
	return !old || fchownat(handle, "", (uid_t)-1, old->group, AT_EMPTY_PATH) == 0 ||
			       errno == EPERM || errno == EINVAL
		       ? 0
		       : -1;
}

/* A folder on the host keeps the setgid bit that it has or inherits. */
static int set_folder_mode(int handle, mode_t mode)
{
	struct stat st;
	return fstat(handle, &st) < 0
		       ? -1
		       : chmod(fd_path(handle).text, (mode & 03777) | (st.st_mode & S_ISGID));
}

/* Only root can give a folder away, and a user only to a group of their own. */
static int restore_owner(int handle, const struct original *record)
{
	return fchownat(handle, "", geteuid() ? (uid_t)-1 : (uid_t)record->old_owner.uid,
			(gid_t)record->old_owner.gid, AT_EMPTY_PATH) == 0 ||
			       errno == EPERM || errno == EINVAL
		       ? 0
		       : -1;
}

static int draft_folder(const struct applier *applier, const struct staged_change *change)
{
	const struct original *record = change->restores;
	if (mkdirat(applier->folder, applier->draft, 0700) < 0)
		return -1;
	auto_close int made = open_beneath(applier->folder, applier->draft, O_PATH | O_DIRECTORY);
	if (made < 0 || give_to_owner(applier, made, NULL) < 0 ||
	    (record && record->flags & HAS_OWNER && restore_owner(made, record) < 0))
		return -1;
	return set_folder_mode(made, change->mode | (record ? record->old_mode & S_ISGID : 0));
}

static int rename_to_free_name(int folder, const char *draft, const char *name)
{
	struct stat st;
	int status = renameat2(folder, draft, folder, name, RENAME_NOREPLACE);
	if (status == 0 || errno != EINVAL)
		return status;
	/* This file system has no RENAME_NOREPLACE. */
	if (fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) == 0)
		errno = EEXIST;
	return errno == ENOENT ? renameat(folder, draft, folder, name) : -1;
}

/* Drops an overlay's own attributes. Returns whether all others are the user's. */
static bool has_plain_attributes(const char *path, bool follows)
{
	char names[4096];
	ssize_t len = (follows ? listxattr : llistxattr)(path, names, sizeof names);
	for (const char *name = names; name < names + MAX(len, 0); name += strlen(name) + 1)
		if (!text_starts(name, "user.") ||
		    (text_starts(name, OVERLAY_ATTRIBUTES) &&
		     (follows ? removexattr : lremovexattr)(path, name) < 0))
			return false;
	return len >= 0 || errno == EOPNOTSUPP;
}

/* Whether the view's file itself may go to the host: it has nothing that a copy would lose. */
static bool is_plain(const struct stage *stage, const struct stat *st)
{
	return carried_mode(st) == st->st_mode &&
	       st->st_uid == (geteuid() ? geteuid() : stage->owner.uid);
}

static bool link_draft(struct applier *applier, const struct staged_change *change, int staged,
		       const struct stat *st)
{
	struct fd_path source = fd_path(staged);
	enum export_kind kind = applier->job->kind;
	if (kind == EXPORT_COPY || applier->is_other_disk)
		return false;
	if (kind == EXPORT_SYNC && (applier->passes_on || !is_plain(applier->stage, st) ||
				    (change->found.mode && change->found.group != st->st_gid) ||
				    !has_plain_attributes(source.text, true)))
		return false;
	if (linkat(AT_FDCWD, source.text, applier->folder, applier->draft, AT_SYMLINK_FOLLOW) == 0)
		return true;
	applier->is_other_disk = errno == EXDEV;
	return false;
}

/* A guest's files come back without attributes, and most programs drop them when they save. */
static void keep_attributes(const struct applier *applier, const char *name)
{
	auto_close int old = open_regular(applier->folder, name, O_NOFOLLOW);
	auto_close int draft = flistxattr(old, NULL, 0) > 0
				       ? open_regular(applier->folder, applier->draft, O_NOFOLLOW)
				       : -1;
	if (draft >= 0 && !copy_attributes(draft, -1))
		copy_attributes(old, draft);
}

static int write_draft(struct applier *applier, const struct staged_change *change)
{
	const struct found *old = change->found.mode ? &change->found : NULL;
	struct owner owner = applier->stage->owner;
	struct stat st, made;
	if (S_ISDIR(change->mode))
		return draft_folder(applier, change);
	bool is_merged = change->config && !applier->job->to;
	auto_close int staged =
		is_merged ? -1 : entry_open(applier->stage->tree, change_source(change), &st);
	if (!is_merged && (staged < 0 || carried_mode(&st) != change->mode)) {
		errno = staged < 0 ? errno : ESTALE;
		return -1;
	}
	if (is_merged || !link_draft(applier, change, staged, &st)) {
		st.st_mode = is_merged && old ? old->mode : change->mode;
		st.st_atim = st.st_mtim = time_of_nanoseconds(change->after.modified);
		if ((is_merged
			     ? entry_write(slice_of_text(change->config->merge.merged), &st,
					   applier->folder, applier->draft, owner)
			     : entry_copy(staged, &st, applier->folder, applier->draft, owner)) < 0)
			return -1;
		auto_close int draft =
			old ? entry_open(applier->folder, applier->draft, &made) : -1;
		if (old && (draft < 0 || give_to_owner(applier, draft, old) < 0))
			return -1;
	}
	if (old && S_ISREG(old->mode) && applier->job->kind <= EXPORT_SYNC)
		keep_attributes(applier, path_name(change->path));
	return 0;
}

static bool is_as_found(int folder, const char *name, const struct found *found)
{
	struct stat st;
	return fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && st.st_ino == found->ino &&
	       st.st_size == found->size && nanoseconds(st.st_mtim) == found->modified;
}

static int replace_in_two_steps(const struct applier *applier, const struct staged_change *change)
{
	const char *name = path_name(change->path);
	mode_t old = change->found.mode;
	if (old && unlinkat(applier->folder, name, S_ISDIR(old) ? AT_REMOVEDIR : 0) < 0)
		return -1;
	return change->mode ? rename_to_free_name(applier->folder, applier->draft, name) : 0;
}

/*
 * The old file is taken out and checked again, so that not even a save at this moment is lost. A
 * folder and a file trade places in one step too, since undo would take a gap for the host's work.
 */
static int displace(const struct applier *applier, const struct staged_change *change)
{
	const char *name = path_name(change->path), *draft = applier->draft;
	int folder = applier->folder;
	bool was_folder = S_ISDIR(change->found.mode);
	unsigned flags = change->mode ? RENAME_EXCHANGE : RENAME_NOREPLACE;
	if (renameat2(folder, name, folder, draft, flags) < 0) {
		/* This file system has no such flags, or as an overlay cannot rename the folder. */
		if (errno != EINVAL && errno != EXDEV)
			return -1;
		return change->mode && !S_ISDIR(change->mode) && !was_folder
			       ? renameat(folder, draft, folder, name)
			       : replace_in_two_steps(applier, change);
	}
	if (!was_folder && is_as_found(folder, draft, &change->found))
		return unlinkat(folder, draft, 0);
	if (was_folder && unlinkat(folder, draft, AT_REMOVEDIR) == 0)
		return 0;
	renameat2(folder, draft, folder, name, flags);
	errno = EEXIST;
	return -1;
}

static int swap_in(const struct applier *applier, const struct staged_change *change)
{
	const char *name = path_name(change->path);
	mode_t old = change->found.mode;
	if (old && !S_ISDIR(old) && !is_as_found(applier->folder, name, &change->found)) {
		errno = EEXIST;
		return -1;
	}
	bool is_displaced =
		S_ISDIR(old) ? change->mode && is_empty_folder(applier->folder, name) : old;
	return is_displaced ? displace(applier, change) : replace_in_two_steps(applier, change);
}

/* By this the follower knows the file again, even if the host renames it at once. */
static int draft_and_note(struct applier *applier, struct staged_change *change)
{
	struct stat st;
	if (write_draft(applier, change) < 0)
		return -1;
	if (applier->stage->is_in_use && S_ISREG(change->mode) &&
	    fstatat(applier->folder, applier->draft, &st, AT_SYMLINK_NOFOLLOW) == 0)
		change->after.on_host.ino = st.st_ino;
	return 0;
}

int put_in_place(struct applier *applier, struct staged_change *change)
{
	if (S_ISDIR(change->found.mode) && S_ISDIR(change->mode)) {
		auto_close int folder = open_beneath(applier->folder, path_name(change->path),
						     O_PATH | O_DIRECTORY);
		return folder < 0 ? -1 : set_folder_mode(folder, change->mode);
	}
	if ((!change->mode || draft_and_note(applier, change) == 0) &&
	    swap_in(applier, change) == 0)
		return 0;
	int cause = errno;
	struct error ignored;
	tree_remove(applier->folder, applier->draft, &ignored);
	errno = cause;
	return -1;
}

int enter_or_make(struct applier *applier, const char *path)
{
	const struct stage *stage = applier->stage;
	bool restores = applier->job->kind >= EXPORT_UNDO;
	if (enter_folder(applier, path) == 0)
		return 0;
	bool may_make = errno == ENOENT && *path;
	if (!may_make || !(applier->job->to || restores || is_in_object_store(stage, path) ||
			   git_part(stage, path))) {
		errno = may_make ? ENOENT : errno;
		return -1;
	}
	if (enter_or_make(applier, path_parent(stage->arena, path)) < 0)
		return -1;
	struct staged_change folder = { path, .mode = restores ? applier->folder_mode | S_IFDIR
							       : entry_mode(stage->tree, path) };
	if (!S_ISDIR(folder.mode) || put_in_place(applier, &folder) < 0) {
		errno = errno == EEXIST ? ENOENT : errno;
		return -1;
	}
	return enter_folder(applier, path);
}

struct inspection {
	const struct stage *stage;
	size_t count;
};

static bool is_plain_entry(const struct stage *stage, int folder, const char *name)
{
	char path[sizeof(struct fd_path) + NAME_MAX + 1];
	struct stat st;
	snprintf(path, sizeof path, "%s/%s", fd_path(folder).text, name);
	return fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && is_plain(stage, &st) &&
	       has_plain_attributes(path, false);
}

static int inspect(void *user, struct walk_entry *entry, struct error *err)
{
	struct inspection *inspection = user;
	inspection->count++;
	stage_pause(inspection->stage);
	return is_plain_entry(inspection->stage, entry->folder->fd, entry->name)
		       ? WALK_ON
		       : fail(err, "it must be copied");
}

/* As draft_and_note does. A move keeps each file's inode. */
static void note_inodes(const struct stage *stage, struct staged_change *changes, size_t count)
{
	for (size_t i = 0; stage->is_in_use && i < count; i++) {
		struct stat st;
		auto_close int file = S_ISREG(changes[i].mode)
					      ? entry_open(stage->tree, changes[i].path, &st)
					      : -1;
		if (file >= 0)
			changes[i].after.on_host.ino = st.st_ino;
	}
}

bool move_whole(struct applier *applier, struct staged_change *folder, size_t count)
{
	struct inspection inspection = { applier->stage };
	struct error ignored;
	const char *name;
	if (applier->job->kind != EXPORT_SYNC || applier->is_other_disk || applier->passes_on)
		return false;
	auto_close int parent = open_parent_beneath(applier->stage->tree, folder->path, &name);
	auto_close int top = open_beneath(parent, name, O_PATH | O_DIRECTORY);
	if (top < 0 || !is_plain_entry(applier->stage, parent, name) ||
	    walk_tree(top, &(struct walker){ .user = &inspection, .visit = inspect }, &ignored) <
		    0 ||
	    inspection.count != count)
		return false;
	note_inodes(applier->stage, folder + 1, count);
	if (renameat2(parent, name, applier->folder, name, RENAME_NOREPLACE) == 0)
		return true;
	applier->is_other_disk = errno == EXDEV;
	return false;
}
