#include "base/trees.h"

#include <string.h>
#include <sys/xattr.h>

bool is_opaque(int folder, const char *attribute)
{
	char value = 0;
	return fgetxattr(folder, attribute, &value, 1) == 1 && value == 'y';
}

/* Returns whether the tree has the last word on the path, though it may not have the file. */
static bool decides(int tree, const char *path, struct stat *st)
{
	auto_free char *copy = must_have(strdup(path));
	auto_close int dir = openat(tree, ".", O_PATH | O_CLOEXEC);
	bool covers = false;
	for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
		if (fstatat(dir, *name ? name : ".", st, AT_SYMLINK_NOFOLLOW) < 0)
			return covers;
		if (!rest || !S_ISDIR(st->st_mode))
			break;
		int next = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		close(dir);
		dir = next;
		covers |= is_opaque(dir, OPAQUE_ATTRIBUTE);
	}
	return true;
}

int trees_open(const tree_list *trees, const char *path, int flags)
{
	vec_each(tree, trees) {
		struct stat st = { 0 };
		if (!decides(*tree, path, &st))
			continue;
		if (is_whiteout(&st))
			break;
		return open_beneath(*tree, path, flags);
	}
	errno = ENOENT;
	return -1;
}

void trees_close(tree_list *trees)
{
	while (trees->len)
		close_fd(&trees->at[--trees->len]);
}
