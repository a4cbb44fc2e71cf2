#include "workspace/view/entry.h"

#include <limits.h>
#include <sodium.h>
#include <string.h>

#include "base/arena.h"

enum {
	DIGEST_BLOCK = 65536
};

struct stamp stamp_of(const struct stat *st)
{
	uint64_t time = (uint64_t)st->st_ctim.tv_sec * 1000000000 + (uint64_t)st->st_ctim.tv_nsec;
	return (struct stamp){ st->st_ino, (int64_t)time };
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
	uint8_t block[DIGEST_BLOCK];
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
