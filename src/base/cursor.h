/*
 * Opens paths below one root, as open_beneath does. It holds a few folders above the last long
 * path, so that the kernel need not walk the whole way to each entry of a deep tree. Like a walk,
 * it stays in such a folder if that is moved.
 */
#pragma once

#include "base/buf.h"

struct cursor {
	struct buf path; /* of the deepest anchor, with a slash */
	size_t count;
	struct anchor_folder {
		size_t len;
		int fd;
	} anchors[10];
};

/* A zeroed cursor is ready. Close it before it is used with another root. */
int cursor_open(struct cursor *cursor, int root, const char *path, int flags);
void cursor_close(struct cursor *cursor);
