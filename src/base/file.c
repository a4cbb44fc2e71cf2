#include "base/file.h"

#include <limits.h>
#include <linux/openat2.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/arena.h"

int compare_file_ids(const void *left, const void *right)
{
	const struct file_id *a = left, *b = right;
	if (a->dev != b->dev)
		return a->dev < b->dev ? -1 : 1;
	return (a->ino > b->ino) - (a->ino < b->ino);
}

bool same_open_file(int left, int right)
{
	struct stat a, b;
	return fstat(left, &a) == 0 && fstat(right, &b) == 0 &&
	       same_file(file_id_of(&a), file_id_of(&b));
}

int write_all(int fd, const void *bytes, size_t len)
{
	for (const char *at = bytes; len > 0;) {
		ssize_t written = write(fd, at, len);
		if (written >= 0) {
			at += written;
			len -= (size_t)written;
		} else if (errno == EAGAIN) {
			poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
		} else if (errno != EINTR) {
			return -1;
		}
	}
	return 0;
}

int read_all(int fd, size_t limit, struct buf *out)
{
	for (size_t total = 0;;) {
		size_t step = total < 65536 ? 4096 + total : 65536;
		ssize_t got = read(fd, buf_reserve(out, step), step);
		if (got < 0 && errno == EINTR)
			continue;
		if (got <= 0)
			return (int)got;
		buf_commit(out, (size_t)got);
		total += (size_t)got;
		if (total > limit) {
			errno = EFBIG;
			return -1;
		}
	}
}

int open_regular(int dir, const char *path, int flags)
{
	auto_close int fd = openat(dir, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags);
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0)
		return -1;
	if (S_ISREG(st.st_mode))
		return take_fd(&fd);
	errno = S_ISDIR(st.st_mode) ? EISDIR : EINVAL;
	return -1;
}

int read_file(int dir, const char *path, size_t limit, struct buf *out)
{
	auto_close int fd = open_regular(dir, path, 0);
	return fd < 0 ? -1 : read_all(fd, limit, out);
}

int write_control(int dir, const char *path, const char *text)
{
	auto_close int fd = openat(dir, path, O_WRONLY | O_CLOEXEC);
	return fd < 0 || write(fd, text, strlen(text)) < 0 ? -1 : 0;
}

int create_file(int dir, const char *path, mode_t mode, const void *bytes, size_t len)
{
	auto_close int fd = openat(dir, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
	return fd < 0 ? -1 : write_all(fd, bytes, len);
}

int memory_file(struct slice content)
{
	auto_close int fd = memfd_create("cordon", MFD_CLOEXEC);
	if (fd < 0 || write_all(fd, content.ptr, content.len) < 0 || lseek(fd, 0, SEEK_SET) < 0)
		return -1;
	return take_fd(&fd);
}

int replace_file_by(int dir, const char *name, int (*fill)(int fd, const void *content),
		    const void *content)
{
	char draft[NAME_MAX + 1];
	snprintf(draft, sizeof draft, ".%s.new", name);
	unlinkat(dir, draft, 0);
	int fd = openat(dir, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	int status = fd < 0 ? -1 : fill(fd, content);
	close_fd(&fd);
	if (status == 0 && renameat(dir, draft, dir, name) == 0)
		return 0;
	int cause = errno;
	unlinkat(dir, draft, 0);
	errno = cause;
	return -1;
}

static int write_slice(int fd, const void *content)
{
	const struct slice *bytes = content;
	return write_all(fd, bytes->ptr, bytes->len);
}

int replace_file(int dir, const char *name, const void *bytes, size_t len)
{
	return replace_file_by(dir, name, write_slice, &(struct slice){ bytes, len });
}

/* Inside a sandbox there is no openat2, since a filter cannot read its flags. */
static int open_step_by_step(int root, const char *path, int flags)
{
	auto_free char *copy = must_have(strdup(path));
	auto_close int reached = -1;
	for (char *rest = copy; rest;) {
		const char *name = strsep(&rest, "/");
		struct stat st;
		if (strcmp(name, "..") == 0 || *path == '/') {
			errno = EXDEV;
			return -1;
		}
		int next = openat(reached < 0 ? root : reached, *name ? name : ".",
				  (rest ? O_PATH : flags) | O_NOFOLLOW | O_CLOEXEC);
		close_fd(&reached);
		if ((reached = next) < 0 || fstat(reached, &st) < 0)
			return -1;
		if (S_ISLNK(st.st_mode) && (rest || !(flags & O_NOFOLLOW))) {
			errno = ELOOP;
			return -1;
		}
	}
	return take_fd(&reached);
}

static int open_short_beneath(int root, const char *path, int flags)
{
	struct open_how how = {
		.flags = (unsigned)(flags | O_CLOEXEC),
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
	};
	int fd = (int)syscall(SYS_openat2, root, *path ? path : ".", &how, sizeof how);
	return fd < 0 && errno == ENOSYS ? open_step_by_step(root, path, flags) : fd;
}

int open_beneath(int root, const char *path, int flags)
{
	auto_close int reached = -1;
	while (strnlen(path, PATH_MAX) == PATH_MAX) {
		const char *cut = memrchr(path, '/', PATH_MAX - 1);
		if (!cut) {
			errno = ENAMETOOLONG;
			return -1;
		}
		auto_free char *part = must_have(strndup(path, (size_t)(cut - path)));
		root = open_short_beneath(root, part, O_PATH | O_DIRECTORY);
		close_fd(&reached);
		if (root < 0)
			return -1;
		reached = root;
		path = cut + 1;
	}
	return open_short_beneath(root, path, flags);
}

int make_dirs_beneath(int root, const char *path, mode_t mode)
{
	auto_close int dir = open_beneath(root, path, O_PATH | O_DIRECTORY);
	if (dir >= 0 || errno != ENOENT)
		return take_fd(&dir);
	auto_free char *copy = must_have(strdup(path));
	char *rest = copy;
	for (const char *name; (name = strsep(&rest, "/"));) {
		int parent = dir < 0 ? root : dir;
		if (*name && mkdirat(parent, name, mode) < 0 && errno != EEXIST)
			return -1;
		int child = open_short_beneath(parent, name, O_PATH | O_DIRECTORY);
		close_fd(&dir);
		if (child < 0)
			return -1;
		dir = child;
	}
	return take_fd(&dir);
}

int open_parent_beneath(int root, const char *path, const char **name)
{
	const char *slash = strrchr(path, '/');
	*name = slash ? slash + 1 : path;
	auto_free char *parent = must_have(strndup(path, slash ? (size_t)(slash - path) : 0));
	return open_beneath(root, parent, O_PATH | O_DIRECTORY);
}

struct fd_path fd_path(int fd)
{
	struct fd_path path;
	snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
	return path;
}

int set_nonblocking(int fd)
{
	int flags = fcntl(fd, F_GETFL);
	return flags < 0 ? -1 : fcntl(fd, F_SETFL, flags | O_NONBLOCK);
}

int redirect_to_null(int fd)
{
	auto_close int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	return null < 0 ? -1 : dup2(null, fd);
}

bool have_same_bytes(int left, int right)
{
	char ours[16384], theirs[sizeof ours];
	for (off_t at = 0;;) {
		ssize_t got = pread(left, ours, sizeof ours, at);
		if (got < 0 || pread(right, theirs, sizeof theirs, at) != got ||
		    memcmp(ours, theirs, (size_t)got) != 0)
			return false;
		if (got == 0)
			return true;
		at += got;
	}
}

int write_id_map(const char *path, unsigned inside, unsigned outside)
{
	char line[32];
	snprintf(line, sizeof line, "%u %u 1\n", inside, outside);
	return write_control(AT_FDCWD, path, line);
}

int raise_file_limit(struct rlimit *before)
{
	if (getrlimit(RLIMIT_NOFILE, before) < 0)
		return -1;
	return setrlimit(RLIMIT_NOFILE, &(struct rlimit){ before->rlim_max, before->rlim_max });
}

int open_root_of(pid_t pid)
{
	char path[32];
	snprintf(path, sizeof path, "/proc/%d/root", pid);
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}
