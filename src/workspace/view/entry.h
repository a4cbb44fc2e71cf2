/*
 * One file, folder or link of a staged copy or of the real workspace, held by an O_PATH handle.
 * What its owner has closed to itself is opened for a moment. Failures are -1 with errno set.
 */
#pragma once

#include "base/file.h"
#include "base/units.h"

enum {
	DIGEST_LEN = 32,
	COARSEST_CLOCK_MS = 3000
};

/* It stays the same only while nobody writes the file: a time of change cannot be set back. */
struct stamp {
	uint64_t ino;
	int64_t changed;
};
#define DRAFT_PREFIX ".cordon-"
#define DRAFT_SUFFIX ".part"

/* Who gets the files that root makes. */
struct owner {
	uid_t uid;
	gid_t gid;
};

/* time is a file's, in nanoseconds. */
int64_t age_ms(int64_t time);
/* Whether a write could still leave it as it is, by coming within the same clock tick. */
bool stamp_is_racy(struct stamp stamp);
/* cordon's own files on their way into place, which never cross. */
bool is_draft_name(const char *name);
struct stamp stamp_of(const struct stat *st);
bool stamp_matches(struct stamp stamp, const struct stat *st);

/* The type, and the permissions that are carried over: never setuid or setgid. 0 for a socket,
 * FIFO or device. */
mode_t carried_mode(const struct stat *st);

/* Follows no link, not even as the last step. A path that is blocked by one is ENOENT. */
int entry_open(int root, const char *path, struct stat *st);
/* The carried mode of what is at path, or 0. */
mode_t entry_mode(int root, const char *path);
/* A descriptor to read a file or list a folder. */
int entry_read(int handle);
int entry_link_target(int handle, struct buf *target);
/* Of a link's target or a file's content. Holes cost nothing, and equal written zeros. */
int entry_digest(int handle, const struct stat *st, uint8_t digest[DIGEST_LEN]);
int file_digest(int fd, off_t size, uint8_t digest[DIGEST_LEN]);
bool entries_equal(int left, const struct stat *left_st, int right, const struct stat *right_st);

/* name may be "", for the folder's own descriptor. */
int entry_give(int folder, const char *name, struct owner owner);
/* Gives an open file or folder the owner, and the mode and times of st. */
int entry_dress(int fd, const struct stat *st, struct owner owner);
/* A file or link to a free name, with its times and the user's attributes. */
int entry_copy(int handle, const struct stat *st, int folder, const char *name, struct owner owner);
/* The same for a file that is to have other content. */
int entry_write(struct slice content, const struct stat *st, int folder, const char *name,
		struct owner owner);
/* A regular file's content. More than limit bytes is EFBIG. */
int entry_content(int root, const char *path, size_t limit, struct buf *out);
int content_digest(struct slice content, uint8_t digest[DIGEST_LEN]);
