#include "workspace/view/leftovers.h"

#include <limits.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/text.h"
#include "base/tree.h"

enum {
	MOST_NOTED = 1000,
	MOST_NAMED = 5
};

static void note(const struct stage *stage, struct comparison *comparison, const char *path)
{
	if (comparison->leftovers.len < MOST_NOTED)
		vec_push(stage->arena, &comparison->leftovers, arena_strdup(stage->arena, path));
}

void leftovers_note_special(const struct stage *stage, struct comparison *comparison,
			    const char *path, const struct stat *st)
{
	if (S_ISFIFO(st->st_mode) || S_ISSOCK(st->st_mode))
		note(stage, comparison, path);
}

/* Whether the host's entry lacks one of the user's attributes, or has another value for it. */
static bool has_own_attributes(const struct stage *stage, const char *path)
{
	struct stat st;
	auto_close int own = entry_open(stage->tree, path, &st),
		       host = entry_open(stage->host, path, &st);
	auto_free char *names = must_have(malloc(XATTR_LIST_MAX + 2 * XATTR_SIZE_MAX));
	char *value = names + XATTR_LIST_MAX, *hosts = value + XATTR_SIZE_MAX;
	ssize_t len = listxattr(fd_path(own).text, names, XATTR_LIST_MAX);
	for (const char *name = names; name < names + MAX(len, 0); name += strlen(name) + 1) {
		ssize_t size = text_starts(name, "user.") && !text_starts(name, OVERLAY_ATTRIBUTES)
				       ? getxattr(fd_path(own).text, name, value, XATTR_SIZE_MAX)
				       : -1;
		if (size >= 0 &&
		    (getxattr(fd_path(host).text, name, hosts, XATTR_SIZE_MAX) != size ||
		     memcmp(value, hosts, (size_t)size) != 0))
			return true;
	}
	return false;
}

bool leftovers_note_attributes(const struct stage *stage, struct comparison *comparison,
			       const struct walk_entry *entry)
{
	char path[sizeof(struct fd_path) + NAME_MAX + 1];
	snprintf(path, sizeof path, "%s/%s", fd_path(entry->folder->fd).text, entry->name);
	if (entry->type == DT_LNK || llistxattr(path, NULL, 0) <= 0 ||
	    !has_own_attributes(stage, entry->path))
		return false;
	note(stage, comparison, entry->path);
	return true;
}

const char *leftovers_describe(struct arena *arena, const struct stage *stage,
			       const struct comparison *comparison)
{
	auto_buf struct buf names = { 0 };
	size_t count = 0;
	vec_each(path, &comparison->leftovers) {
		struct stat st;
		auto_close int handle = entry_open(stage->tree, *path, &st);
		const char *what = handle < 0                         ? NULL
				   : S_ISFIFO(st.st_mode)             ? "the FIFO"
				   : S_ISSOCK(st.st_mode)             ? "the socket"
				   : has_own_attributes(stage, *path) ? "the extended attributes of"
								      : NULL;
		if (what && count++ < MOST_NAMED)
			buf_printf(&names, "%s%s %.300s", names.len ? ", " : "", what, *path);
	}
	return count ? arena_printf(arena, "only --direct shares these with the host: %s%s",
				    names.data, count > MOST_NAMED ? " and more" : "")
		     : NULL;
}
