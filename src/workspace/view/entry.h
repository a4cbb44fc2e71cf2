/*
 * One file, folder or link of a staged copy or of the real workspace, held by an O_PATH handle.
 * What its owner has closed to itself is opened for a moment. Failures are -1 with errno set.
 */
#pragma once

#include "base/file.h"

enum {
	DIGEST_LEN = 32
};

/* It stays the same only while nobody writes the file: a time of change cannot be set back. */
struct stamp {
	uint64_t ino;
	int64_t changed;
};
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
