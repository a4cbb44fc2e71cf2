/*
 * An image as the view's root. The tmpfs that is the root without one becomes a skeleton, with the
 * generated files and the mount points, and lies over the image in an overlay that has no writable
 * layer, or one in the run's folder. So nothing is ever made in the image.
 */
#include <sys/mount.h>

#include "base/path.h"
#include "base/text.h"
#include "base/walk.h"
#include "confine/own_root.h"
#include "confine/view.h"
#include "policy/decide.h"

/* cordon mounts over these, whatever the image has there. A writable root is its own scratch. */
static const char *const *own_folders(const struct view *view)
{
	static const char *const folders[] = { "/tmp",  "/var/tmp", SANDBOX_HOME,  "/dev",
					       "/proc", "/sys",     CORDON_FOLDER, NULL };
	return folders + (view->image.is_writable ? 3 : 0);
}

int view_open_image(struct builder *builder, struct error *err)
{
	struct view_image *image = &builder->view->image;
	const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
	if (view_makes_own_root(builder->view) && (image->work_fd = open(image->work, flags)) < 0)
		return fail_errno(err, "cannot open %s", image->work);
	auto_close int place = open(image->folder, flags);
	int folder = image->mount ? *image->mount : place;
	/* A layer must lie in the namespace of whoever mounts the overlay. */
	if (place < 0 || (image->mount && attach_mounts(folder, place) < 0))
		return fail_errno(err, "cannot open the image in %s", image->folder);
	image->trees = (tree_list){ 0 };
	vec_each(path, &image->paths)
		vec_push(builder->arena, &image->trees,
			 open_beneath(folder, *path, O_PATH | O_DIRECTORY));
	image->owners_fd = image->owners ? open_beneath(folder, image->owners, O_RDONLY) : -1;
	return vec_any(tree, &image->trees, *tree < 0) || (image->owners && image->owners_fd < 0)
		       ? fail_errno(err, "cannot open the image in %s", image->folder)
		       : 0;
}

static bool lies_on_image(const struct view *view, const struct share *share)
{
	for (const char *const *folder = own_folders(view); *folder; folder++)
		if (path_within(*folder, share->at))
			return false;
	for (const struct share *outer = view->shares.at; outer < share; outer++)
		if (path_within(outer->at, share->at))
			return false;
	return true;
}

/* The skeleton would cover a link or a file of the image, and quietly break what uses it. */
static int check_place(const struct view *view, const char *at, bool is_folder, struct error *err)
{
	struct stat st;
	auto_close int place = trees_open(&view->image.trees, at + 1, O_PATH);
	if (place < 0 && errno == ELOOP)
		return fail(err,
			    "cannot mount at %s: in the image, it or a folder above it is a link; "
			    "choose another place inside",
			    at);
	if (place < 0)
		return errno == ENOENT ? 0 : fail_errno(err, "cannot mount at %s in the image", at);
	if (fstat(place, &st) < 0 || S_ISDIR(st.st_mode) != is_folder)
		return fail(err, "cannot mount a %s at %s, which is not one in the image",
			    is_folder ? "folder" : "file", at);
	return 0;
}

static int make_place(struct builder *builder, const char *at, bool is_folder, struct error *err)
{
	const char *path = at + 1;
	auto_close int folder = make_dirs_beneath(
		builder->root, is_folder ? path : path_parent(builder->arena, path), 0755);
	if (folder < 0 || (!is_folder && mknodat(folder, path_name(at), S_IFREG | 0644, 0) < 0 &&
			   errno != EEXIST))
		return fail_errno(err, "cannot make a place for %s in the image", at);
	return 0;
}

static int make_places(struct builder *builder, struct error *err)
{
	const struct view *view = builder->view;
	for (const char *const *folder = own_folders(view); *folder; folder++) {
		const char *above = path_parent(builder->arena, *folder);
		if ((strlen(above) > 1 && check_place(view, above, true, err) < 0) ||
		    make_place(builder, *folder, true, err) < 0)
			return -1;
	}
	vec_each(share, &view->shares) {
		bool is_folder = !share->source || S_ISDIR(share->st.st_mode);
		if (lies_on_image(view, share) &&
		    (check_place(view, share->at, is_folder, err) < 0 ||
		     make_place(builder, share->at, is_folder, err) < 0))
			return -1;
	}
	return 0;
}

/* Where both have a folder, the skeleton's is the one that shows. */
static int copy_mode(void *user, struct walk_entry *entry, struct error *err)
{
	struct stat st;
	auto_close int own = entry->type == DT_DIR ? trees_open(user, entry->path, O_PATH) : -1;
	if (own < 0 || fstat(own, &st) < 0 || !S_ISDIR(st.st_mode))
		return WALK_ON;
	/* Only a root that a build lends has owners that can be given here. */
	(void)!fchownat(entry->folder->fd, entry->name, st.st_uid, st.st_gid, 0);
	return fchmodat(entry->folder->fd, entry->name, st.st_mode & 01777, 0) < 0
		       ? fail_errno(err, "cannot give /%s its mode", entry->path)
		       : WALK_ON;
}

static int make_overlay(struct builder *builder, struct error *err)
{
	struct view_image *image = &builder->view->image;
	tree_list lower = { 0 };
	vec_push(builder->arena, &lower, builder->root);
	vec_extend(builder->arena, &lower, &image->trees);
	if (view_makes_own_root(builder->view))
		return own_root_mount(&lower, image->work_fd, image->owners_fd,
				      UNPRIVILEGED_OVERLAY ",volatile", &builder->upper, err);
	auto_close int place = open_beneath(builder->root, "dev", O_PATH);
	if (mount_trees(&lower, -1, -1, place, MS_RDONLY | MS_NOSUID | MS_NODEV,
			UNPRIVILEGED_OVERLAY) < 0)
		return fail_errno(err,
				  "cannot mount the image, which needs overlayfs in the kernel "
				  "and a state folder that it can use%s",
				  image->mount ? "; for root's writable roots, Linux 5.19" : "");
	return openat(builder->root, "dev", O_PATH | O_CLOEXEC);
}

int view_mount_image(struct builder *builder, struct error *err)
{
	struct view_image *image = &builder->view->image;
	if (make_places(builder, err) < 0 ||
	    (image->is_writable &&
	     walk_tree(builder->root, &(struct walker){ &image->trees, .visit = copy_mode }, err) <
		     0))
		return -1;
	auto_close int root = make_overlay(builder, err);
	if (root < 0)
		return -1;
	if (attach_mounts(root, builder->root) < 0 || fchdir(root) < 0 ||
	    mount("dev", "dev", "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755,size=64k") < 0)
		return fail_errno(err, "cannot mount the image");
	auto_close int skeleton = builder->root;
	builder->root = take_fd(&root);
	trees_close(&image->trees);
	/* Its files are rewritten while the sandbox lives, which an overlay would not show. */
	auto_close int own = clone_mounts(skeleton, &CORDON_FOLDER[1], MOUNT_ATTR_RDONLY);
	auto_close int target =
		own < 0 ? -1 : open_beneath(builder->root, &CORDON_FOLDER[1], O_PATH);
	return target < 0 || attach_mounts(own, target) < 0
		       ? fail_errno(err, "cannot mount " CORDON_FOLDER " in the image")
		       : 0;
}
