#include "base/cursor.h"

#include <string.h>

#include "base/arena.h"
#include "base/file.h"

enum {
	LONGEST_WALKED = 128
};

static void drop_anchor(struct cursor *cursor)
{
	close_fd(&cursor->anchors[--cursor->count].fd);
	buf_truncate(&cursor->path, cursor->count ? cursor->anchors[cursor->count - 1].len : 0);
}

static int deepest(const struct cursor *cursor, int root)
{
	return cursor->count ? cursor->anchors[cursor->count - 1].fd : root;
}

/* Each anchor halves what is left, so the way back up needs few long walks either. */
static bool add_anchor(struct cursor *cursor, int root, const char *rest)
{
	size_t len = strlen(rest);
	const char *slash = len > LONGEST_WALKED ? strchr(rest + len / 2, '/') : NULL;
	if (!slash)
		return false;
	auto_free char *part = must_have(strndup(rest, (size_t)(slash - rest)));
	int fd = open_beneath(deepest(cursor, root), part, O_PATH | O_DIRECTORY);
	if (fd < 0)
		return false;
	if (cursor->count == ARRAY_LEN(cursor->anchors)) {
		close_fd(&cursor->anchors[0].fd);
		memmove(cursor->anchors, cursor->anchors + 1,
			--cursor->count * sizeof *cursor->anchors);
	}
	buf_add(&cursor->path, rest, (size_t)(slash + 1 - rest));
	cursor->anchors[cursor->count++] = (struct anchor_folder){ cursor->path.len, fd };
	return true;
}

int cursor_open(struct cursor *cursor, int root, const char *path, int flags)
{
	while (cursor->count && strncmp(cursor->path.data, path, cursor->path.len) != 0)
		drop_anchor(cursor);
	while (add_anchor(cursor, root, path + cursor->path.len))
		continue;
	int fd = open_beneath(deepest(cursor, root), path + cursor->path.len, flags);
	if (fd >= 0 || !cursor->count)
		return fd;
	/* An anchor may have been replaced, or have taken the last descriptor. */
	cursor_close(cursor);
	return open_beneath(root, path, flags);
}

void cursor_close(struct cursor *cursor)
{
	while (cursor->count)
		drop_anchor(cursor);
	buf_free(&cursor->path);
}
