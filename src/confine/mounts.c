#include "confine/mounts.h"

#include "base/path.h"
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

enum {
	MOST_ABSOLUTE_LAYERS = 100
};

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

/* fsconfig takes only 256 bytes, and mount a page. gVisor takes no relative path. */
int mount_trees(const tree_list *lower, int upper, int work, int target, unsigned long flags,
		const char *options)
{
	auto_buf struct buf text = { 0 };
	const char *folder = lower->len > MOST_ABSOLUTE_LAYERS ? "" : "/proc/self/fd/";
	vec_each(tree, lower)
		buf_printf(&text, "%s%s%d", text.len ? ":" : "lowerdir=", folder, *tree);
	if (upper >= 0)
		buf_printf(&text, ",upperdir=%s%d,workdir=%s%d", folder, upper, folder, work);
	buf_add_text(&text, options);
	return chdir("/proc/self/fd") < 0
		       ? -1
		       : mount("overlay", fd_path(target).text, "overlay", flags, text.data);
}

int enter_own_mounts(unsigned as_id)
{
	unsigned uid = geteuid(), gid = getegid();
	/* Only a dumpable process owns its files in /proc. */
	if (prctl(PR_SET_DUMPABLE, 1) < 0 || unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0 ||
	    write_control(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
	    write_id_map("/proc/self/uid_map", as_id, uid) < 0 ||
	    write_id_map("/proc/self/gid_map", as_id, gid) < 0)
		return -1;
	return prctl(PR_SET_DUMPABLE, 0);
}

int show_trees_as_one(const char *folder, const string_list *paths)
{
	auto_arena struct arena arena = { 0 };
	AUTO(trees_close) tree_list trees = { 0 };
	if (paths->len < 2)
		return 0;
	if (enter_own_mounts(0) < 0)
		return -1;
	for (size_t i = 0; i < paths->len; i++)
		vec_push(&arena, &trees,
			 open(path_join(&arena, folder, paths->at[i]),
			      O_PATH | O_DIRECTORY | O_CLOEXEC));
	return mount_trees(&trees, -1, -1, trees.at[0], MS_RDONLY | MS_NOSUID | MS_NODEV,
			   UNPRIVILEGED_OVERLAY);
}
