#include "confine/own_root.h"

#include <sys/mount.h>
#include <sys/statvfs.h>

#include "base/owners.h"
#include "base/path.h"
#include "confine/mounts.h"

/* Mounts an overlay at NAME, whose changes go to NAME-upper. */
static int mount_named(const tree_list *lower, int work, const char *name, const char *options,
		       int *upper, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct statvfs disk;
	auto_close int place = make_dirs_beneath(work, name, 0755);
	auto_close int own = make_dirs_beneath(work, arena_printf(&arena, "%s-work", name), 0700);
	*upper = make_dirs_beneath(work, arena_printf(&arena, "%s-upper", name), 0755);
	auto_close int root = mount_trees(lower, *upper, own, place, 0, options) < 0
				      ? -1
				      : openat(work, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (root < 0 || fstatvfs(root, &disk) < 0 || (disk.f_flag & ST_RDONLY && (errno = EROFS)))
		return fail_errno(err, "cannot mount a writable root, which needs overlayfs and a "
				       "state folder that can take its changes");
	return take_fd(&root);
}

/* The true owners get a layer of their own, which keeps them out of the changes. */
int own_root_mount(const tree_list *lower, int work, int owners, const char *options, int *upper,
		   struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_close int corrected = -1;
	tree_list all = { 0 };
	if (owners >= 0) {
		auto_close int root = mount_named(lower, work, "owners", options, &corrected, err);
		if (root < 0 || owners_apply(root, owners, err) < 0)
			return -1;
		if (umount2(fd_path(root).text, MNT_DETACH) < 0)
			return fail_errno(err, "cannot unmount the image");
		vec_push(&arena, &all, corrected);
	}
	vec_extend(&arena, &all, lower);
	return mount_named(&all, work, "root", options, upper, err);
}
