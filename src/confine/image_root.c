/*
 * An image as the view's root. The tmpfs that is the root without one becomes a skeleton, with the
 * generated files and the mount points, and lies over the image in an overlay that has no writable
 * layer. So nothing is ever made in the image.
 */
#include <sys/mount.h>

#include "base/path.h"
#include "base/text.h"
#include "confine/view.h"
#include "policy/decide.h"

/* cordon mounts over these, whatever the image has there. */
const char *const view_own_folders[] = { "/dev",     "/proc",      "/sys",        "/tmp",
					 "/var/tmp", SANDBOX_HOME, CORDON_FOLDER, NULL };

int view_open_image(struct view *view, struct error *err)
{
	struct stat st;
	view->image.fd = open(view->image.path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (view->image.fd < 0 || fstat(view->image.fd, &st) < 0)
		return fail_errno(err, "cannot open the image at %s", view->image.path);
	if (!same_file(file_id_of(&st), view->image.id))
		return fail(err, "the image was replaced while the sandbox started");
	return 0;
}

static bool lies_on_image(const struct view *view, const struct share *share)
{
	for (const char *const *folder = view_own_folders; *folder; folder++)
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
	auto_close int place = open_beneath(view->image.fd, at + 1, O_PATH);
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

static int make_place(struct builder *builder, int root, const char *at, bool is_folder,
		      struct error *err)
{
	const char *path = at + 1;
	auto_close int folder =
		make_dirs_beneath(root, is_folder ? path : path_parent(builder->arena, path), 0755);
	if (folder < 0 || (!is_folder && mknodat(folder, path_name(at), S_IFREG | 0644, 0) < 0 &&
			   errno != EEXIST))
		return fail_errno(err, "cannot make a place for %s in the image", at);
	return 0;
}

static int make_places(struct builder *builder, int root, struct error *err)
{
	const struct view *view = builder->view;
	for (const char *const *folder = view_own_folders; *folder; folder++) {
		const char *above = path_parent(builder->arena, *folder);
		if ((strlen(above) > 1 && check_place(view, above, true, err) < 0) ||
		    make_place(builder, root, *folder, true, err) < 0)
			return -1;
	}
	vec_each(share, &view->shares) {
		bool is_folder = !share->source || S_ISDIR(share->st.st_mode);
		if (lies_on_image(view, share) &&
		    (check_place(view, share->at, is_folder, err) < 0 ||
		     make_place(builder, root, share->at, is_folder, err) < 0))
			return -1;
	}
	return 0;
}

static int make_overlay(struct builder *builder, struct error *err)
{
	const char *layers = arena_printf(builder->arena, "%s:%s", fd_path(builder->root).text,
					  fd_path(builder->view->image.fd).text);
	const char *const options[] = {
		"lowerdir", layers, "xino", "off", "userxattr", NULL, NULL
	};
	int tree = new_mount("overlay", options,
			     MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
	if (tree < 0)
		return fail_errno(err,
				  "cannot mount the image, which needs overlayfs in the kernel "
				  "and a state folder that it can use");
	return tree;
}

static int open_for_writing(struct builder *builder, struct error *err)
{
	int tree = clone_mounts(builder->view->image.fd, "", MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
	return tree < 0 ? fail_errno(err, "cannot mount the image") : tree;
}

/* The target may itself be a link, as /etc/resolv.conf often is. */
static int show_from_skeleton(int skeleton, int root, const char *at, struct error *err)
{
	auto_close int tree = clone_mounts(skeleton, at + 1, MOUNT_ATTR_RDONLY);
	auto_close int target = tree < 0 ? -1 : open_beneath(root, at + 1, O_PATH | O_NOFOLLOW);
	return target < 0 || attach_mounts(tree, target) < 0
		       ? fail_errno(err, "cannot mount %s in the image", at)
		       : 0;
}

int view_mount_image(struct builder *builder, struct error *err)
{
	const struct view *view = builder->view;
	bool is_writable = view->image.is_writable;
	if (make_places(builder, is_writable ? view->image.fd : builder->root, err) < 0)
		return -1;
	auto_close int root =
		is_writable ? open_for_writing(builder, err) : make_overlay(builder, err);
	if (root < 0)
		return -1;
	if (attach_mounts(root, builder->root) < 0 || fchdir(root) < 0 ||
	    mount("dev", "dev", "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755,size=64k") < 0)
		return fail_errno(err, "cannot mount the image");
	auto_close int skeleton = builder->root;
	builder->root = take_fd(&root);
	vec_each(file, &view->files)
		if (is_writable && !path_within(CORDON_FOLDER, file->path) &&
		    (make_place(builder, builder->root, file->path, false, err) < 0 ||
		     show_from_skeleton(skeleton, builder->root, file->path, err) < 0))
			return -1;
	/* Its files are rewritten while the sandbox lives, which an overlay would not show. */
	return show_from_skeleton(skeleton, builder->root, CORDON_FOLDER, err);
}
