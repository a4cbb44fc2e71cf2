#include "workspace/view/entry.h"

#include <limits.h>
#include <sodium.h>
#include <string.h>

#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"

enum {
	DIGEST_BLOCK = 65536,
	LONGEST_TICK_MS = 20
};

struct stamp stamp_of(const struct stat *st)
{
	return (struct stamp){ st->st_ino, nanoseconds(st->st_ctim) };
}

int64_t age_ms(int64_t time)
{
	return wall_clock_ms() - time / 1000000;
}

/* A time without a fraction comes from a file system that counts in seconds, or in two. */
bool stamp_is_racy(struct stamp stamp)
{
	return age_ms(stamp.changed) <
	       (stamp.changed % 1000000000 ? LONGEST_TICK_MS : COARSEST_CLOCK_MS);
}

bool is_draft_name(const char *name)
{
	return name[0] == '.' && text_starts(name, DRAFT_PREFIX) && text_ends(name, DRAFT_SUFFIX);
}

bool stamp_matches(struct stamp stamp, const struct stat *st)
{
	return stamp.ino == st->st_ino && stamp.changed == stamp_of(st).changed;
}

mode_t carried_mode(const struct stat *st)
{
	if (S_ISDIR(st->st_mode))
		return st->st_mode & (S_IFMT | S_ISVTX | 0777);
	return S_ISREG(st->st_mode) || S_ISLNK(st->st_mode) ? st->st_mode & (S_IFMT | 0777) : 0;
}

/* Opens name in the folder, or the handle's own file if name is NULL. */
static int open_by_force(int handle, const char *name, int flags)
{
	struct fd_path own = fd_path(handle);
	struct stat st;
	int dir = name ? handle : AT_FDCWD;
	int fd = openat(dir, name ? name : own.text, flags | O_CLOEXEC);
	if (fd >= 0 || errno != EACCES)
		return fd;
	if (fstat(handle, &st) < 0 ||
	    chmod(own.text, (st.st_mode & 07777) | (name ? S_IXUSR : S_IRUSR)) < 0) {
		errno = EACCES;
		return -1;
	}
	fd = openat(dir, name ? name : own.text, flags | O_CLOEXEC);
	int cause = errno;
	chmod(own.text, st.st_mode & 07777);
	errno = cause;
	return fd;
}

static int open_step_by_step(int root, const char *path)
{
	auto_free char *copy = must_have(strdup(path));
	auto_close int reached = -1;
	char *rest = copy;
	for (const char *name; (name = strsep(&rest, "/"));) {
		if (strcmp(name, "..") == 0) {
			errno = EXDEV;
			return -1;
		}
		int next = open_by_force(reached < 0 ? root : reached, name,
					 O_PATH | O_NOFOLLOW | (rest ? O_DIRECTORY : 0));
		close_fd(&reached);
		if (next < 0)
			return -1;
		reached = next;
	}
	return take_fd(&reached);
}

int entry_open(int root, const char *path, struct stat *st)
{
	if (root < 0) {
		errno = ENOENT;
		return -1;
	}
	auto_close int handle = *path ? open_beneath(root, path, O_PATH | O_NOFOLLOW)
				      : fcntl(root, F_DUPFD_CLOEXEC, 0);
	if (handle < 0 && errno == EACCES)
		handle = open_step_by_step(root, path);
	if (handle < 0 && (errno == ELOOP || errno == ENOTDIR))
		errno = ENOENT;
	return handle < 0 || fstat(handle, st) < 0 ? -1 : take_fd(&handle);
}

mode_t entry_mode(int root, const char *path)
{
	struct stat st;
	auto_close int handle = entry_open(root, path, &st);
	return handle < 0 ? 0 : carried_mode(&st);
}

int entry_read(int handle)
{
	return open_by_force(handle, NULL, O_RDONLY | O_NONBLOCK | O_NOCTTY);
}

int entry_link_target(int handle, struct buf *target)
{
	ssize_t len = readlinkat(handle, "", buf_reserve(target, PATH_MAX), PATH_MAX);
	if (len < 0)
		return -1;
	buf_commit(target, (size_t)len);
	return 0;
}

static void add_number(crypto_generichash_state *state, off_t number)
{
	uint8_t bytes[8];
	for (size_t i = 0; i < sizeof bytes; i++)
		bytes[i] = (uint8_t)((uint64_t)number >> (8 * i));
	crypto_generichash_update(state, bytes, sizeof bytes);
}

/* BLAKE2b of the size, and then of the offset and bytes of each block that is not all zeros. */
int file_digest(int fd, off_t size, uint8_t digest[DIGEST_LEN])
{
	auto_free uint8_t *block = must_have(malloc(DIGEST_BLOCK));
	crypto_generichash_state state;
	crypto_generichash_init(&state, NULL, 0, DIGEST_LEN);
	add_number(&state, size);
	for (off_t at = 0; at < size;) {
		size_t len = size - at < DIGEST_BLOCK ? (size_t)(size - at) : DIGEST_BLOCK;
		ssize_t got = pread(fd, block, len, at);
		if (got != (ssize_t)len) {
			errno = got < 0 ? errno : EAGAIN;
			return -1;
		}
		bool is_blank = block[0] == 0 && memcmp(block, block + 1, len - 1) == 0;
		if (!is_blank) {
			add_number(&state, at);
			crypto_generichash_update(&state, block, len);
		}
		at += (off_t)len;
		off_t data = is_blank ? lseek(fd, at, SEEK_DATA) : at;
		if (data < 0 && errno == ENXIO)
			break;
		if (data > at)
			at = data - data % DIGEST_BLOCK;
	}
	return crypto_generichash_final(&state, digest, DIGEST_LEN);
}

int entry_digest(int handle, const struct stat *st, uint8_t digest[DIGEST_LEN])
{
	auto_buf struct buf target = { 0 };
	if (S_ISLNK(st->st_mode))
		return entry_link_target(handle, &target) < 0
			       ? -1
			       : crypto_generichash(digest, DIGEST_LEN, slice_of(&target).ptr,
						    target.len, NULL, 0);
	auto_close int fd = entry_read(handle);
	return fd < 0 ? -1 : file_digest(fd, st->st_size, digest);
}

bool entries_equal(int left, const struct stat *left_st, int right, const struct stat *right_st)
{
	uint8_t digests[2][DIGEST_LEN];
	if (!carried_mode(left_st) || carried_mode(left_st) != carried_mode(right_st))
		return false;
	return S_ISDIR(left_st->st_mode) || (left_st->st_size == right_st->st_size &&
					     entry_digest(left, left_st, digests[0]) == 0 &&
					     entry_digest(right, right_st, digests[1]) == 0 &&
					     memcmp(digests[0], digests[1], DIGEST_LEN) == 0);
}

int entry_give(int folder, const char *name, struct owner owner)
{
	return geteuid() ? 0
			 : fchownat(folder, name, owner.uid, owner.gid,
				    AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
}

int entry_dress(int fd, const struct stat *st, struct owner owner)
{
	if (entry_give(fd, "", owner) < 0 || fchmod(fd, carried_mode(st) & ~(mode_t)S_IFMT) < 0)
		return -1;
	return futimens(fd, (struct timespec[]){ st->st_atim, st->st_mtim });
}

static int copy_link(int handle, const struct stat *st, int folder, const char *name,
		     struct owner owner)
{
	auto_buf struct buf target = { 0 };
	if (entry_link_target(handle, &target) < 0 ||
	    symlinkat(buf_text(&target), folder, name) < 0 || entry_give(folder, name, owner) < 0)
		return -1;
	return utimensat(folder, name, (struct timespec[]){ st->st_atim, st->st_mtim },
			 AT_SYMLINK_NOFOLLOW);
}

int entry_copy(int handle, const struct stat *st, int folder, const char *name, struct owner owner)
{
	if (S_ISLNK(st->st_mode))
		return copy_link(handle, st, folder, name, owner);
	auto_close int in = entry_read(handle);
	auto_close int out =
		in < 0 ? -1 : openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (out < 0 || copy_content(in, out, st->st_size) < 0)
		return -1;
	copy_attributes(in, out);
	return entry_dress(out, st, owner) < 0 ? -1 : close(take_fd(&out));
}

int entry_write(struct slice content, const struct stat *st, int folder, const char *name,
		struct owner owner)
{
	auto_close int out = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return out < 0 || write_all(out, content.ptr, content.len) < 0 ||
			       entry_dress(out, st, owner) < 0
		       ? -1
		       : close(take_fd(&out));
}

int entry_content(int root, const char *path, size_t limit, struct buf *out)
{
	struct stat st;
	auto_close int handle = entry_open(root, path, &st);
	if (handle >= 0 && !S_ISREG(st.st_mode)) {
		errno = EINVAL;
		return -1;
	}
	auto_close int fd = handle < 0 ? -1 : entry_read(handle);
	return fd < 0 ? -1 : read_all(fd, limit, out);
}

int content_digest(struct slice content, uint8_t digest[DIGEST_LEN])
{
	auto_close int file = memory_file(content);
	return file < 0 ? -1 : file_digest(file, (off_t)content.len, digest);
}
