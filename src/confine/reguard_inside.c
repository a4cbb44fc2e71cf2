/* The mounts that renew a running sandbox's guards. Its processes may be at work meanwhile. */
#include <inttypes.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "confine/reguard.h"
#include "policy/decide.h"
#include <sched.h>

#define STORE_NAME "guards"
#define STORE_AT "etc/cordon/" STORE_NAME

/* Private, so that what is mounted in the copy does not show in the original. */
static int clone_one_mount(int dir)
{
	struct mount_attr change = { .propagation = MS_PRIVATE };
	auto_close int tree =
		open_tree(dir, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
	return tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &change, sizeof change) < 0
		       ? -1
		       : take_fd(&tree);
}

/* The folder of generated files, without what is mounted in it. */
static int open_writable_folder(int root)
{
	struct mount_attr change = { .attr_clr = MOUNT_ATTR_RDONLY };
	auto_close int folder = open_beneath(root, &CORDON_FOLDER[1], O_PATH | O_DIRECTORY);
	auto_close int tree = folder < 0 ? -1 : clone_one_mount(folder);
	if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &change, sizeof change) < 0)
		return -1;
	return take_fd(&tree);
}

int make_guard_store(const struct reguard *reguard, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const char *size = arena_printf(&arena, "%" PRIu64, reguard->view->scratch_size);
	if (is_under_other_share(reguard->view, &(struct share){ .at = "/" }, "/" STORE_AT))
		return fail(err, "a grant covers /" STORE_AT ", which cordon needs; mount it "
				 "elsewhere");
	auto_close int writable = open_writable_folder(reguard->root);
	auto_close int made = writable < 0 ? -1 : make_dirs_beneath(writable, STORE_NAME, 0755);
	auto_close int place = made < 0 ? -1 : open_beneath(reguard->root, STORE_AT, O_PATH);
	auto_close int blank = place < 0 ? -1 : clone_mounts(place, "", MOUNT_ATTR_RDONLY);
	const char *const options[] = { "size", size, NULL };
	auto_close int store =
		blank < 0 ? -1 : new_mount("tmpfs", options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
	if (store < 0)
		return fail_errno(err, "cannot make the store of guards");
	/* The empty folder goes back on top, so that only this descriptor reaches the store. */
	if (attach_mounts(store, place) < 0 || attach_mounts(blank, store) < 0)
		return fail_errno(err, "cannot mount the store of guards");
	return view_prepare_masks(&(struct builder){ .scratch = store }, err) < 0 ? -1
										  : take_fd(&store);
}

/* EINVAL and ENOENT: it has gone with one above it. */
static int unmount(int dir, const char *path)
{
	const char *name;
	auto_close int folder = open_parent_beneath(dir, path, &name);
	if (folder < 0 || fchdir(folder) < 0 || umount2(name, MNT_DETACH | UMOUNT_NOFOLLOW) < 0)
		return errno == EINVAL || errno == ENOENT ? 0 : -1;
	return 0;
}

/* Where the host has mounts below, the kernel copies them all or nothing. */
static int bind_to(int source, int target)
{
	auto_close int tree = clone_one_mount(source);
	if (tree < 0)
		tree = clone_mounts(source, "", 0);
	return tree < 0 ? -1 : attach_mounts(tree, target);
}

static bool is_mount_top(int fd)
{
	struct statx st;
	return statx(fd, "", AT_EMPTY_PATH, 0, &st) == 0 &&
	       st.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

/* As at the launch, the pins are mounts in a copy of the share that the workload cannot see. */
static int open_pin_copy(int store, const char *name, int tree)
{
	if (mkdirat(store, name, 0700) < 0 && errno != EEXIST)
		return -1;
	auto_close int pins = open_beneath(store, name, O_PATH);
	if (pins < 0 || is_mount_top(pins))
		return take_fd(&pins);
	return bind_to(tree, pins) < 0 ? -1 : open_beneath(store, name, O_PATH);
}

static int renew_pins(const struct share *share, int store, const char *name, int tree,
		      struct error *err)
{
	auto_close int pins = -1;
	vec_each(guard, &share->guards) {
		if (guard->kind != GUARD_PIN)
			continue;
		if (pins < 0 && (pins = open_pin_copy(store, name, tree)) < 0)
			return fail_errno(err, "cannot pin folders in %s", share->source);
		auto_close int target = open_beneath(pins, guard->path, O_PATH | O_NOFOLLOW);
		if (target < 0 ? errno != EACCES
			       : !is_mount_top(target) && bind_to(target, target) < 0)
			return fail_errno(err, "cannot pin %s/%s", share->source, guard->path);
	}
	return 0;
}

static bool is_in_place(struct arena *arena, const struct reguard *reguard, int tree,
			const struct guard *guard)
{
	struct stat st;
	struct statvfs mount;
	/* Nothing is left to guard below a mask. */
	for (const char *path = guard->path; *path; path = path_parent(arena, path)) {
		auto_close int fd = open_beneath(tree, path, O_PATH | O_NOFOLLOW);
		if (fd >= 0)
			return (fstat(fd, &st) == 0 && is_cover(reguard, &st)) ||
			       (path == guard->path && guard->kind == GUARD_READ_ONLY &&
				fstatvfs(fd, &mount) == 0 && mount.f_flag & ST_RDONLY);
	}
	return false;
}

/* A writable folder above a share can be renamed, and its guards would then land on a decoy. */
static int open_share(const struct reguard *reguard, const struct share *share, struct error *err)
{
	struct stat st;
	auto_close int tree = open_beneath(reguard->root, share->at + 1, O_PATH | O_DIRECTORY);
	if (tree < 0 || fstat(tree, &st) < 0)
		return fail_errno(err, "cannot reach %s inside", share->at);
	vec_each(launched, &reguard->view->shares)
		if (text_equal(launched->at, share->at) &&
		    same_file(file_id_of(&st), file_id_of(&launched->st)))
			return take_fd(&tree);
	return fail(err, "a command has moved %s aside; start a new sandbox", share->at);
}

static int renew_share(struct builder *builder, const struct reguard *reguard,
		       const struct reguard_order *order, const struct share *share,
		       struct error *err)
{
	struct arena *arena = builder->arena;
	const char *pins = arena_printf(arena, "pins-%td", share - order->wanted.shares.at);
	const char *closed = NULL;
	auto_close int tree = open_share(reguard, share, err);
	if (tree < 0)
		return -1;
	if (order->is_idle && unmount(reguard->store, pins) < 0)
		return fail_errno(err, "cannot reach %s inside", share->at);
	if (renew_pins(share, reguard->store, pins, tree, err) < 0)
		return -1;
	vec_each(guard, &share->guards)
		if (guard->kind != GUARD_PIN &&
		    !is_under_other_share(reguard->view, share,
					  path_join(arena, share->at, guard->path)) &&
		    !is_in_place(arena, reguard, tree, guard) &&
		    view_apply_guard(builder, tree, guard, &closed) < 0)
			return fail_errno(err, "cannot guard %s/%s", share->source, guard->path);
	return 0;
}

static int rewrite_files(struct arena *arena, const struct reguard *reguard,
			 const struct view *wanted, struct error *err)
{
	auto_close int folder = open_writable_folder(reguard->root);
	vec_each(file, &wanted->files) {
		const char *name = path_name(file->path);
		auto_buf struct buf old = { 0 };
		if (read_file(folder, name, GIB, &old) == 0 &&
		    text_equal(buf_text(&old), file->content))
			continue;
		if (replace_file(folder, name, file->content, strlen(file->content)) < 0 ||
		    fchmodat(folder, name, 0644, 0) < 0)
			return fail_errno(err, "cannot write %s inside", file->path);
	}
	return 0;
}

int renew_guards(const struct reguard *reguard, const struct reguard_order *order,
		 const string_list *stale, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct builder builder = { .arena = &arena, .scratch = reguard->store };
	int status = 0;
	vec_each(share, &order->wanted.shares) {
		auto_close int tree = open_share(reguard, share, err);
		if (tree < 0)
			return -1;
	}
	vec_each(path, stale)
		if (unmount(reguard->root, *path + 1) < 0)
			return fail_errno(err, "cannot lift the guard on %s", *path);
	vec_each(share, &order->wanted.shares)
		if (status == 0)
			status = renew_share(&builder, reguard, order, share, err);
	return status < 0 ? -1 : rewrite_files(&arena, reguard, &order->wanted, err);
}

int attach_live_share(const struct reguard *reguard, const struct share *share, int tree,
		      struct error *err)
{
	const char *name = path_name(share->at);
	auto_close int writable = open_writable_folder(reguard->root);
	auto_close int folder =
		writable < 0 ? -1 : make_dirs_beneath(writable, path_name(LIVE_MOUNTS), 0755);
	bool is_made = folder >= 0 &&
		       (S_ISDIR(share->st.st_mode) ? mkdirat(folder, name, 0755)
						   : mknodat(folder, name, S_IFREG | 0644, 0)) == 0;
	auto_close int place = is_made ? open_beneath(reguard->root, share->at + 1, O_PATH) : -1;
	return place < 0 || attach_mounts(tree, place) < 0
		       ? fail_errno(err, "cannot mount at %s", share->at)
		       : 0;
}

/*
 * An unmount would take the masks off for a process that has a folder open there. Removing the
 * mount point keeps them on, and it works once this process's own namespace has no mount there.
 */
int detach_live_share(const struct reguard *reguard, const char *at, struct error *err)
{
	const char *path = path_within(CORDON_FOLDER, at);
	auto_close int writable = open_writable_folder(reguard->root);
	if (writable < 0 || fchdir(reguard->root) < 0 || unshare(CLONE_NEWNS) < 0 ||
	    mount(NULL, ".", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return fail_errno(err, "cannot unmount %s", at);
	auto_close int own_root = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (unmount(own_root, at + 1) < 0 ||
	    (unlinkat(writable, path, AT_REMOVEDIR) < 0 && unlinkat(writable, path, 0) < 0))
		return fail_errno(err, "cannot unmount %s", at);
	return 0;
}
