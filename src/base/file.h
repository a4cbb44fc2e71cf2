/* Descriptors and small files. Failures are -1 with errno set. */
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/buf.h"

/* For close_range, where gVisor refuses a higher number. */
#define HIGHEST_FD 0x7fffffffU

struct file_id {
	dev_t dev;
	ino_t ino;
};

static inline struct file_id file_id_of(const struct stat *st)
{
	return (struct file_id){ st->st_dev, st->st_ino };
}

static inline bool same_file(struct file_id left, struct file_id right)
{
	return left.dev == right.dev && left.ino == right.ino;
}

/* False also if either cannot be examined. */
bool same_open_file(int left, int right);
/* For sorting anything that starts with a struct file_id. */
int compare_file_ids(const void *left, const void *right);

/* Waits when the descriptor is non-blocking. */
int write_all(int fd, const void *bytes, size_t len);
/* Appends to out. More than limit bytes is EFBIG. */
int read_all(int fd, size_t limit, struct buf *out);
/* Refuses anything but a regular file, without ever blocking on it. flags may hold O_NOFOLLOW. */
int open_regular(int dir, const char *path, int flags);
int read_file(int dir, const char *path, size_t limit, struct buf *out);
bool have_same_bytes(int left, int right);
/* For the kernel's control files: one write to a file that exists. */
int write_control(int dir, const char *path, const char *text);
int create_file(int dir, const char *path, mode_t mode, const void *bytes, size_t len);
/* A file with no name, positioned at its start. */
int memory_file(struct slice content);
/* Readers see the old content or the new, never a part. */
int replace_file(int dir, const char *name, const void *bytes, size_t len);
/* The same for content that `fill` writes, which returns -1 with errno set. */
int replace_file_by(int dir, const char *name, int (*fill)(int fd, const void *content),
		    const void *content);

/* Opens a path of any length that stays below root and crosses no link. "" is root itself. */
int open_beneath(int root, const char *path, int flags);
/* The same for a folder, making what is missing. Returns an O_PATH descriptor. */
int make_dirs_beneath(int root, const char *path, mode_t mode);
/* The folder that holds path, and in *name the last component. */
int open_parent_beneath(int root, const char *path, const char **name);

/* The name under /proc by which calls that take only paths reach a descriptor. */
struct fd_path {
	char text[32];
};
struct fd_path fd_path(int fd);
int set_nonblocking(int fd);
int redirect_to_null(int fd);

/* Writes a uid_map or gid_map of one id. */
int write_id_map(const char *path, unsigned inside, unsigned outside);
/* Raises the soft limit on open files to the hard one. */
int raise_file_limit(struct rlimit *before);

static inline int64_t nanoseconds(struct timespec time)
{
	return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

static inline struct timespec time_of_nanoseconds(int64_t time)
{
	int64_t rest = (time % 1000000000 + 1000000000) % 1000000000;
	return (struct timespec){ (time - rest) / 1000000000, rest };
}
/* The root folder as that process sees it, or -1. */
int open_root_of(pid_t pid);
