/* Makes the entries that arrive. On the host they are hostile. */
#include <stdio.h>

#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"
#include "wire/bundle.h"
#include "wire/sync.h"

/* Only where the file system has no O_TMPFILE. */
#define TEMPORARY_NAME ".cordon-copy-mirror"

bool sync_entry_decode(struct slice payload, struct sync_entry *entry)
{
	uint32_t mode, nanoseconds;
	uint64_t seconds;
	if (!slice_take_u32(&payload, &mode) || !slice_take_u64(&payload, &entry->size) ||
	    !slice_take_u64(&payload, &seconds) || !slice_take_u32(&payload, &nanoseconds) ||
	    !slice_take_string(&payload, &entry->path) ||
	    !slice_take_string(&payload, &entry->target))
		return false;
	entry->mode = S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) ? mode & (S_IFMT | 01777) : 0;
	entry->modified = (struct timespec){ (time_t)seconds, (long)nanoseconds };
	return payload.len == 0 && entry->size <= INT64_MAX && nanoseconds < 1000000000 &&
	       strlen(entry->path) <= SYNC_LONGEST_PATH &&
	       (*entry->path ? bundle_path_is_plain(entry->path) : S_ISDIR(mode));
}

bool sync_is_read_only(int top)
{
	/* Only a write tells: a file system that stops after an error may not show it as a flag. */
	auto_close int probe = openat(top, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
	return probe < 0 && errno == EROFS;
}

/* A mount point is busy, and so is a folder above one. */
static bool is_held_by_mount(struct sync_writer *writer)
{
	const char *name;
	struct statx st;
	int parent = reach_parent(&writer->reach, writer->entry.path, &name);
	return statx(parent, name, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &st) == 0 &&
	       (S_ISDIR(st.stx_mode) || st.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/*
 * A guard in the view keeps its file, as it would against a workload on the host. It is a mount
 * below the top, whereas a disk that has gone read-only refuses the top too.
 */
static int unless_guarded(struct sync_writer *writer, struct error *err)
{
	int code = errno;
	if (code == EROFS ? writer->is_top_guarded || !sync_is_read_only(writer->reach.top)
			  : code == EBUSY && is_held_by_mount(writer))
		return 0;
	errno = code;
	return fail_errno(err, "cannot write %s", writer->entry.path);
}

static int clear_place(int folder, const char *name)
{
	struct error err;
	if (unlinkat(folder, name, 0) == 0 || errno == ENOENT)
		return 0;
	if (errno != EISDIR)
		return -1;
	int status = tree_remove(folder, name, &err);
	errno = status < 0 ? err.code : 0;
	return status;
}

static int make_folder(struct reach *reach, int parent, const char *name,
		       const struct sync_entry *entry)
{
	struct stat st;
	bool is_there = !*name || (fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
				   S_ISDIR(st.st_mode));
	if (!is_there && (clear_place(parent, name) < 0 || mkdirat(parent, name, S_IRWXU) < 0))
		return -1;
	return reach_owe(reach, entry->path, entry->mode, &entry->modified);
}

static int begin_file(struct sync_writer *writer, int parent, const char *name)
{
	const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
	if (!writer->is_careful)
		return writer->file = openat(parent, name, flags, 0600);
	writer->file = openat(parent, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
	if (writer->file >= 0 || errno != EOPNOTSUPP)
		return writer->file;
	writer->has_temporary_name = true;
	unlinkat(parent, TEMPORARY_NAME, 0);
	return writer->file = openat(parent, TEMPORARY_NAME, flags, 0600);
}

static int make_entry(struct sync_writer *writer, int parent, const char *name)
{
	const struct sync_entry *entry = &writer->entry;
	if (S_ISDIR(entry->mode))
		return make_folder(&writer->reach, parent, name, entry);
	if (S_ISREG(entry->mode))
		return begin_file(writer, parent, name);
	if (clear_place(parent, name) < 0 ||
	    (entry->mode && symlinkat(entry->target, parent, name) < 0))
		return -1;
	if (entry->mode)
		utimensat(parent, name, (struct timespec[]){ entry->modified, entry->modified },
			  AT_SYMLINK_NOFOLLOW);
	return 0;
}

int sync_write_entry(struct sync_writer *writer, int top, const struct sync_entry *entry,
		     struct error *err)
{
	const char *name;
	if (writer->is_open)
		return fail(err, "%s was cut short", writer->entry.path);
	if (writer->reach.top != top)
		reach_end(&writer->reach);
	writer->reach.top = top;
	writer->entry = *entry;
	buf_truncate(&writer->path, 0);
	buf_add_text(&writer->path, entry->path);
	writer->entry.path = buf_text(&writer->path);
	writer->is_open = S_ISREG(entry->mode);
	int parent = reach_parent(&writer->reach, entry->path, &name);
	if (parent < 0 && !entry->mode && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
		return 0;
	return parent < 0 || make_entry(writer, parent, name) < 0 ? unless_guarded(writer, err) : 0;
}

/* The guest also sends a file that was only opened for writing. Holes are not worth reading. */
static bool is_already_there(const struct sync_entry *entry, int file, int parent, const char *name)
{
	struct stat st;
	if (fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || st.st_mode != entry->mode ||
	    (uint64_t)st.st_size != entry->size || st.st_size / 1024 > st.st_blocks + 1 ||
	    memcmp(&st.st_mtim, &entry->modified, sizeof st.st_mtim) != 0)
		return false;
	auto_close int old = open_regular(parent, name, O_NOFOLLOW);
	return have_same_bytes(file, old);
}

static int name_file(struct sync_writer *writer, int file)
{
	const char *name;
	struct stat st;
	int parent = reach_parent(&writer->reach, writer->entry.path, &name);
	if (!writer->has_temporary_name) {
		struct fd_path self = fd_path(file);
		if (linkat(AT_FDCWD, self.text, parent, name, AT_SYMLINK_FOLLOW) == 0 ||
		    is_already_there(&writer->entry, file, parent, name))
			return 0;
		unlinkat(parent, TEMPORARY_NAME, 0);
		if (linkat(AT_FDCWD, self.text, parent, TEMPORARY_NAME, AT_SYMLINK_FOLLOW) < 0)
			return -1;
	}
	writer->has_temporary_name = false;
	bool is_folder =
		fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(st.st_mode);
	if ((!is_folder || clear_place(parent, name) == 0) &&
	    renameat(parent, TEMPORARY_NAME, parent, name) == 0)
		return 0;
	int cause = errno;
	unlinkat(parent, TEMPORARY_NAME, 0);
	errno = cause;
	return -1;
}

static int end_file(struct sync_writer *writer, struct error *err)
{
	const struct sync_entry *entry = &writer->entry;
	auto_close int file = take_fd(&writer->file);
	writer->is_open = false;
	if (file < 0)
		return 0;
	if (ftruncate(file, (off_t)entry->size) < 0 || fchmod(file, entry->mode & 01777) < 0 ||
	    futimens(file, (struct timespec[]){ entry->modified, entry->modified }) < 0)
		return fail_errno(err, "cannot write %s", entry->path);
	return writer->is_careful && name_file(writer, file) < 0 ? unless_guarded(writer, err) : 0;
}

int sync_write_content(struct sync_writer *writer, const struct frame *frame, struct error *err)
{
	struct slice bytes = frame->payload;
	uint64_t at, size = writer->entry.size;
	if (writer->is_open && frame->type == SYNC_WHOLE)
		return end_file(writer, err);
	if (!writer->is_open || !slice_take_u64(&bytes, &at) || at > size || bytes.len > size - at)
		return fail(err, "content came that belongs to no file");
	if (writer->file >= 0 && (lseek(writer->file, (off_t)at, SEEK_SET) < 0 ||
				  write_all(writer->file, bytes.ptr, bytes.len) < 0))
		return fail_errno(err, "cannot write %s", writer->entry.path);
	return 0;
}

void sync_writer_end(struct sync_writer *writer)
{
	if (writer->has_temporary_name)
		unlinkat(writer->reach.parent, TEMPORARY_NAME, 0);
	close_fd(&writer->file);
	reach_end(&writer->reach);
	buf_free(&writer->path);
	*writer = NEW_WRITER(writer->is_careful);
}
