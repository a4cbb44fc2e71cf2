#include "confine/mounts.h"

#include <fcntl.h>
#include <sys/mount.h>

int new_mount(const char *type, const char *const *options, unsigned attributes)
{
	auto_close int context = fsopen(type, FSOPEN_CLOEXEC);
	if (context < 0)
		return -1;
	for (; *options; options += 2)
		if (fsconfig(context, options[1] ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG,
			     options[0], options[1], 0) < 0)
			return -1;
	if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return -1;
	return fsmount(context, FSMOUNT_CLOEXEC, attributes);
}

int clone_mounts(int dir, const char *path, uint64_t attributes)
{
	unsigned flags = AT_RECURSIVE | AT_EMPTY_PATH;
	struct mount_attr change = { .attr_set = attributes, .propagation = MS_PRIVATE };
	auto_close int tree = open_tree(dir, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | flags);
	if (tree < 0 || mount_setattr(tree, "", flags, &change, sizeof change) < 0)
		return -1;
	return take_fd(&tree);
}

int attach_mounts(int tree, int target)
{
	return move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}
