/* One file, folder or link as frames. Holes are left out. */
#include <limits.h>
#include <string.h>

#include "base/file.h"
#include "wire/sync.h"

static int post(const struct sync_sender *sender, uint32_t type, const struct buf *payload,
		struct error *err)
{
	channel_post(sender->channel, &(struct frame){ type, sender->stream, slice_of(payload) });
	if (sender->progress)
		sender->progress();
	return sender->channel->waiting_bytes < SYNC_CHUNK
		       ? 0
		       : channel_flush_fully(sender->channel, err);
}

static int send_header(const struct sync_sender *sender, const char *path, const struct stat *st,
		       const char *target, struct error *err)
{
	auto_buf struct buf payload = { 0 };
	if (strlen(path) > SYNC_LONGEST_PATH)
		return fail(err, "a path that starts with %.200s is longer than %d bytes", path,
			    SYNC_LONGEST_PATH);
	buf_add_u32(&payload, st->st_mode);
	buf_add_u64(&payload, (uint64_t)st->st_size);
	buf_add_u64(&payload, (uint64_t)st->st_mtim.tv_sec);
	buf_add_u32(&payload, (uint32_t)st->st_mtim.tv_nsec);
	buf_add_string(&payload, path);
	buf_add_string(&payload, target);
	return post(sender, SYNC_ENTRY, &payload, err);
}

static bool is_all_zero(const char *bytes, size_t len)
{
	return !bytes[0] && memcmp(bytes, bytes + 1, len - 1) == 0;
}

/* A file that shrinks meanwhile has changed again, and is sent again. */
static int send_content(const struct sync_sender *sender, int file, const char *path,
			const struct stat *st, struct error *err)
{
	auto_buf struct buf payload = { 0 };
	for (off_t at = 0; at < st->st_size && (uint64_t)at < sender->most_content;) {
		off_t data = st->st_size > SYNC_CHUNK ? lseek(file, at, SEEK_DATA) : at;
		if ((data < 0 && errno == ENXIO) || data >= st->st_size)
			break;
		at = data < 0 ? at : data;
		size_t step =
			st->st_size - at < SYNC_CHUNK ? (size_t)(st->st_size - at) : SYNC_CHUNK;
		buf_truncate(&payload, 0);
		buf_add_u64(&payload, (uint64_t)at);
		ssize_t got = pread(file, buf_reserve(&payload, step), step, at);
		if (got <= 0)
			return got ? fail_errno(err, "cannot read %s", path) : 0;
		buf_commit(&payload, (size_t)got);
		/* gVisor's tmpfs does not tell where its holes are. */
		bool is_hole =
			data < 0 && is_all_zero(payload.data + sizeof(uint64_t), (size_t)got);
		if (!is_hole && post(sender, SYNC_DATA, &payload, err) < 0)
			return -1;
		at += got;
	}
	return 0;
}

static int open_even_if_closed(int folder, const char *name, mode_t mode)
{
	int file = open_regular(folder, name, O_NOFOLLOW);
	if (file >= 0 || errno != EACCES)
		return file;
	auto_close int handle = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct stat st;
	if (handle < 0 || fstat(handle, &st) < 0 || st.st_mode != mode ||
	    chmod(fd_path(handle).text, (mode & 0777) | S_IRUSR) < 0)
		return -1;
	file = open(fd_path(handle).text, O_RDONLY | O_CLOEXEC);
	chmod(fd_path(handle).text, mode & 0777);
	return file;
}

int sync_send(const struct sync_sender *sender, int folder, const char *name, const char *path,
	      const struct stat *st, struct error *err)
{
	char target[PATH_MAX + 1] = "";
	bool has_content = S_ISREG(st->st_mode) && st->st_size && sender->most_content;
	auto_close int file = has_content ? open_even_if_closed(folder, name, st->st_mode) : -1;
	/* A mask cannot be opened, and holds nothing even if it has a size. */
	has_content &= file >= 0 || errno != EROFS || st->st_blocks;
	if (has_content && file < 0)
		return errno == ENOENT || errno == ELOOP || errno == EINVAL || errno == EISDIR
			       ? 0
			       : fail_errno(err, "cannot read %s", path);
	if (S_ISLNK(st->st_mode) && readlinkat(folder, name, target, PATH_MAX) < 0)
		return 0;
	if (send_header(sender, path, st, target, err) < 0 ||
	    (has_content && send_content(sender, file, path, st, err) < 0) ||
	    (S_ISREG(st->st_mode) && post(sender, SYNC_WHOLE, &(struct buf){ 0 }, err) < 0))
		return -1;
	return 1;
}
