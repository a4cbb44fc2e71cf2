#include <limits.h>

#include "base/text.h"
#include "base/walk.h"
#include "wire/bundle.h"

enum {
	CHUNK = 65536
};

struct packer {
	int out;
	struct buf waiting;
	size_t entries, unread;
};

static int flush(struct packer *packer, size_t from_len, struct error *err)
{
	if (packer->waiting.len < from_len)
		return 0;
	if (write_all(packer->out, packer->waiting.data, packer->waiting.len) < 0)
		return fail_errno(err, "cannot send the files");
	buf_truncate(&packer->waiting, 0);
	return 0;
}

static void add_header(struct packer *packer, enum bundle_kind kind, mode_t mode, const char *path,
		       uint64_t size)
{
	buf_add_u32(&packer->waiting, kind);
	buf_add_u32(&packer->waiting, mode & 0777);
	buf_add_u32(&packer->waiting, (uint32_t)strlen(path));
	buf_add_u64(&packer->waiting, size);
	buf_add_text(&packer->waiting, path);
}

static int add_content(struct packer *packer, int file, uint64_t size, const char *name,
		       struct error *err)
{
	while (size > 0) {
		size_t step = size < CHUNK ? (size_t)size : CHUNK;
		ssize_t got = read(file, buf_reserve(&packer->waiting, step), step);
		if (got <= 0)
			return got ? fail_errno(err, "cannot read %s", name)
				   : fail(err, "%s shrank while it was copied", name);
		buf_commit(&packer->waiting, (size_t)got);
		size -= (size_t)got;
		if (flush(packer, CHUNK, err) < 0)
			return -1;
	}
	return 0;
}

static int leave_out(void *user, struct walk_entry *entry, struct error *err)
{
	struct packer *packer = user;
	say("cannot read %s, which is hidden or closed", entry->path);
	packer->unread++;
	return WALK_ON;
}

static int pack_entry(void *user, struct walk_entry *entry, struct error *err)
{
	struct packer *packer = user;
	char target[PATH_MAX + 1] = "";
	struct stat st;
	if (++packer->entries >= BUNDLE_MAX_ENTRIES || strlen(entry->path) > BUNDLE_MAX_PATH)
		return fail(err, "a copy holds at most %d files, with paths of %d bytes",
			    BUNDLE_MAX_ENTRIES, BUNDLE_MAX_PATH);
	if (entry->type == DT_DIR)
		return WALK_ON;
	if (entry->type == DT_LNK) {
		if (readlinkat(entry->folder->fd, entry->name, target, PATH_MAX) < 0)
			return leave_out(user, entry, err);
		add_header(packer, BUNDLE_LINK, 0, entry->path, strlen(target));
		buf_add_text(&packer->waiting, target);
		return flush(packer, CHUNK, err);
	}
	if (entry->type != DT_REG) {
		say("left out %s, which is a socket, FIFO or device", entry->path);
		return WALK_ON;
	}
	auto_close int file = open_regular(entry->folder->fd, entry->name, O_NOFOLLOW);
	if (file < 0 || fstat(file, &st) < 0)
		return leave_out(user, entry, err);
	add_header(packer, BUNDLE_FILE, st.st_mode, entry->path, (uint64_t)st.st_size);
	return add_content(packer, file, (uint64_t)st.st_size, entry->path, err);
}

static int pack_folder(void *user, struct walk_folder *folder, struct error *err)
{
	add_header(user, BUNDLE_FOLDER, folder->st.st_mode, folder->path, 0);
	return flush(user, CHUNK, err);
}

static int open_source(const char *path, struct stat *st, struct error *err)
{
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	auto_close int handle = open_beneath(slash, path + 1, O_PATH);
	if (handle < 0 || fstat(handle, st) < 0)
		return fail_errno(err, "cannot read %s", path);
	if (!S_ISREG(st->st_mode) && !S_ISDIR(st->st_mode))
		return fail(err, "%s is a socket, FIFO or device", path);
	int fd = open(fd_path(handle).text, O_RDONLY | O_CLOEXEC);
	if (fd < 0 && errno == EACCES && !(st->st_mode & 0777))
		return fail(err, "cannot read %s, which is hidden or closed", path);
	return fd < 0 ? fail_errno(err, "cannot read %s", path) : fd;
}

int bundle_pack(const char *path, int out, struct error *err)
{
	struct packer packer = { out };
	struct stat st;
	auto_close int source = open_source(path, &st, err);
	if (source < 0)
		return -1;
	if (S_ISREG(st.st_mode))
		add_header(&packer, BUNDLE_FILE, st.st_mode, "", (uint64_t)st.st_size);
	int status = S_ISREG(st.st_mode)
			     ? add_content(&packer, source, (uint64_t)st.st_size, path, err)
			     : walk_tree(source,
					 &(struct walker){ &packer, .visit = pack_entry,
							   .enter = pack_folder,
							   .unreadable = leave_out },
					 err);
	add_header(&packer, BUNDLE_END, 0, "", 0);
	if (status == 0)
		status = flush(&packer, 0, err);
	buf_free(&packer.waiting);
	if (status == 0 && packer.unread)
		return fail(err, "all was copied but %zu that could not be read", packer.unread);
	return status;
}

int stream_from_file(const char *path, int out, struct error *err)
{
	struct packer packer = { out };
	struct stat st;
	auto_close int source = open_source(path, &st, err);
	if (source < 0)
		return -1;
	if (S_ISDIR(st.st_mode))
		return fail(err, "%s is a folder", path);
	int status = add_content(&packer, source, (uint64_t)st.st_size, path, err) < 0
			     ? -1
			     : flush(&packer, 0, err);
	buf_free(&packer.waiting);
	return status;
}
