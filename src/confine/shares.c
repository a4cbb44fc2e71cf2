/* The host's folders in the view, and the guards on files within them. */
#include <sched.h>
#include <sys/mount.h>

#include "base/path.h"
#include "base/text.h"
#include "confine/view.h"
#include "policy/decide.h"

#define MASK_FILE "mask-file"
#define MASK_FOLDER "mask-folder"
#define MANY_GUARDS 500

int compare_shares(const void *left, const void *right)
{
	return path_compare(((const struct share *)left)->at, ((const struct share *)right)->at);
}

bool is_under_other_share(const struct view *view, const struct share *share, const char *inside)
{
	return vec_any(other, &view->shares,
		       strlen(other->at) > strlen(share->at) && path_within(other->at, inside));
}

static uint64_t attributes_of(const struct share *share)
{
	return MOUNT_ATTR_NOSUID | (share->is_device ? 0 : MOUNT_ATTR_NODEV) |
	       (share->write ? 0 : MOUNT_ATTR_RDONLY);
}

int shares_open(const share_list *shares, struct error *err)
{
	/* Only mounts of one's own can be cloned, and these must be as the scan has just seen them.
	 */
	if (vec_any(share, shares, share->source && share->tree < 0) && unshare(CLONE_NEWNS) < 0)
		return fail_errno(err, "cannot create a namespace for the sandbox's mounts");
	vec_each(share, shares) {
		struct stat st;
		if (!share->source || (share->is_device && share->tree >= 0))
			continue;
		if (share->tree < 0)
			share->tree = clone_mounts(AT_FDCWD, share->source, attributes_of(share));
		if (share->tree < 0 || fstat(share->tree, &st) < 0)
			return fail_errno(err, "cannot mount %s", share->source);
		if (!same_file(file_id_of(&st), file_id_of(&share->st)))
			return fail(err, "%s was replaced while the sandbox started",
				    share->source);
	}
	return 0;
}

/* The host folder in which this share's mount point would lie, or NULL. */
static const char *host_folder_around(const struct view *view, const struct share *share)
{
	for (const struct share *outer = share; outer-- > view->shares.at;)
		if (path_within(outer->at, share->at))
			return outer->is_ours ? NULL : outer->source;
	for (const char *const *folder = system_folders;
	     *folder && !view->image.folder && !view->is_bare; folder++)
		if (path_within(*folder, share->at))
			return *folder;
	return NULL;
}

static int open_mount_point(struct builder *builder, const struct share *share, struct error *err)
{
	const char *path = share->at + 1, *around = host_folder_around(builder->view, share);
	bool is_folder = !share->source || S_ISDIR(share->st.st_mode);
	auto_close int target = open_beneath(builder->root, path, O_PATH);
	if (target < 0 && errno == ENOENT && around)
		return fail(err,
			    "cannot mount at %s: there is no such place in %s, and cordon makes "
			    "nothing on the host; create it first",
			    share->at, around);
	if (target < 0 && errno == ENOENT) {
		auto_close int parent =
			make_dirs_beneath(builder->root, path_parent(builder->arena, path), 0755);
		const char *name = path_name(path);
		if (parent >= 0 && (is_folder ? mkdirat(parent, name, 0755)
					      : mknodat(parent, name, S_IFREG | 0644, 0)) == 0)
			target = open_beneath(parent, name, O_PATH);
	}
	struct stat st;
	if (target < 0 && errno == ELOOP)
		return fail(err,
			    "cannot mount at %s: it or a folder above it is a link; name the real "
			    "place",
			    share->at);
	if (target < 0 || fstat(target, &st) < 0)
		return fail_errno(err, "cannot mount at %s", share->at);
	if (S_ISDIR(st.st_mode) != is_folder)
		return fail(err, "cannot mount a %s at %s, which is not one",
			    is_folder ? "folder" : "file", share->at);
	return take_fd(&target);
}

static int cover(int target, int source_dir, const char *source)
{
	auto_close int tree = clone_mounts(source_dir, source, MOUNT_ATTR_RDONLY);
	return tree < 0 ? -1 : attach_mounts(tree, target);
}

static int mask(const struct builder *builder, int target)
{
	struct stat st;
	if (fstat(target, &st) < 0)
		return -1;
	return cover(target, builder->scratch, S_ISDIR(st.st_mode) ? MASK_FOLDER : MASK_FILE);
}

/* Their tools stop at a file that they cannot read, so one that says nothing stands in. */
static const char *blank_settings(const char *name)
{
	static const char *const empty[] = { ".npmrc",           "npmrc",    ".yarnrc",
					     ".yarnrc.yml",      "pip.conf", ".pypirc",
					     ".condarc",         ".netrc",   "credentials.toml",
					     "gradle.properties" };
	return text_equal(name, "settings.xml")                    ? "<settings/>\n"
	       : array_any(known, empty, text_equal(name, *known)) ? ""
								   : NULL;
}

static int mask_as_blank(const struct builder *builder, const char *content, int target)
{
	const char *name = arena_printf(builder->arena, MASK_FILE "-blank-%zu", strlen(content));
	if (create_file(builder->scratch, name, 0444, content, strlen(content)) < 0 &&
	    errno != EEXIST)
		return -1;
	return cover(target, builder->scratch, name);
}

/* git takes it for unchanged, and so does not try to read it. */
static int mask_as_committed(const struct builder *builder, const struct guard *guard, int target)
{
	const struct timespec time = { .tv_sec = guard->modified };
	const char *name = arena_printf(builder->arena, MASK_FILE "-%u-%u-%d", guard->size,
					guard->modified, guard->is_executable);
	auto_close int fd =
		openat(builder->scratch, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0);
	if (fd < 0 ? errno != EEXIST
		   : ftruncate(fd, guard->size) < 0 ||
			     fchmod(fd, guard->is_executable ? S_IXUSR : 0) < 0 ||
			     futimens(fd, (struct timespec[]){ time, time }) < 0)
		return -1;
	return cover(target, builder->scratch, name);
}

/* The workload may own a folder that is closed to it now, and could open it up later. */
static int mask_closed_folder(struct builder *builder, int tree, const char *path)
{
	do {
		path = path_parent(builder->arena, path);
		auto_close int folder = open_beneath(tree, path, O_PATH | O_DIRECTORY);
		if (folder >= 0)
			return mask(builder, folder);
	} while (errno == EACCES && *path);
	return -1;
}

/* A file that is gone is safe, but not one whose folder was moved away with the file in it. */
static bool has_vanished(int tree, const struct guard *guard)
{
	const char *name;
	auto_close int parent =
		guard->may_vanish ? open_parent_beneath(tree, guard->path, &name) : -1;
	return parent >= 0;
}

int view_apply_guard(struct builder *builder, int tree, const struct guard *guard,
		     const char **closed)
{
	struct stat st;
	auto_close int target = open_beneath(tree, guard->path, O_PATH | O_NOFOLLOW);
	if (target < 0 && errno == EACCES) {
		*closed = guard->path;
		return mask_closed_folder(builder, tree, guard->path);
	}
	if (target < 0 && errno == ENOENT) {
		/* Below a folder that was just masked, nothing is left to guard. */
		for (const char *up = guard->path;
		     *closed && *(up = path_parent(builder->arena, up));)
			if (path_within(up, *closed) && fstatat(tree, up, &st, 0) == 0 &&
			    !(st.st_mode & 0777))
				return 0;
		return has_vanished(tree, guard) ? 0 : -1;
	}
	if (target < 0)
		return -1;
	if (guard->kind == GUARD_READ_ONLY)
		return cover(target, target, "");
	const char *blank = blank_settings(path_name(guard->path));
	if (guard->kind == GUARD_MASK && blank && fstat(target, &st) == 0 && S_ISREG(st.st_mode))
		return mask_as_blank(builder, blank, target);
	return guard->kind == GUARD_MASK ? mask(builder, target)
					 : mask_as_committed(builder, guard, target);
}

/*
 * The kernel refuses to rename or remove anything that is a mount point anywhere in the namespace.
 * So the pins are mounts in a first copy of the share, which a second copy then covers. In the
 * copy that the workload sees there is no mount boundary, and files move freely in and out.
 */
static int pin_and_cover(struct builder *builder, struct share *share, struct error *err)
{
	auto_close int visible = clone_mounts(share->tree, "", 0);
	for (size_t i = share->guards.len; visible >= 0 && i-- > 0;) {
		const struct guard *guard = &share->guards.at[i];
		if (guard->kind != GUARD_PIN)
			continue;
		auto_close int target = open_beneath(share->tree, guard->path, O_PATH | O_NOFOLLOW);
		if (target < 0 ? errno != EACCES : mask(builder, target) < 0)
			return fail_errno(err, "cannot pin %s/%s", share->source, guard->path);
	}
	if (visible < 0 || attach_mounts(visible, share->tree) < 0)
		return fail_errno(err, "cannot mount %s", share->source);
	close(share->tree);
	share->tree = take_fd(&visible);
	return 0;
}

/*
 * To clone a path, the kernel goes through all that is mounted in its mount. So many read-only
 * guards are cloned from a further covered copy of the share, which this returns.
 */
static int cover_plain_copy(struct share *share)
{
	auto_close int above = clone_mounts(share->tree, "", 0);
	if (above < 0 || attach_mounts(above, share->tree) < 0)
		return -1;
	int plain = share->tree;
	share->tree = take_fd(&above);
	return plain;
}

static bool protect_from(int plain, int tree, const struct guard *guard)
{
	if (plain < 0 || guard->kind != GUARD_READ_ONLY)
		return false;
	auto_close int source = open_beneath(plain, guard->path, O_PATH | O_NOFOLLOW);
	auto_close int target = open_beneath(tree, guard->path, O_PATH | O_NOFOLLOW);
	return same_open_file(source, target) && cover(target, source, "") == 0;
}

static int apply_guards(struct builder *builder, struct share *share, struct error *err)
{
	bool has_pins = false;
	const char *closed = NULL;
	auto_close int plain = share->guards.len > MANY_GUARDS ? cover_plain_copy(share) : -1;
	vec_each(guard, &share->guards)
		has_pins |= guard->kind == GUARD_PIN;
	if (has_pins && pin_and_cover(builder, share, err) < 0)
		return -1;
	vec_each(guard, &share->guards)
		if (guard->kind != GUARD_PIN && !protect_from(plain, share->tree, guard) &&
		    view_apply_guard(builder, share->tree, guard, &closed) < 0)
			return fail_errno(err, "cannot guard %s/%s", share->source, guard->path);
	return 0;
}

int view_prepare_masks(const struct builder *builder, struct error *err)
{
	if (mknodat(builder->scratch, MASK_FILE, S_IFREG, 0) < 0 ||
	    mkdirat(builder->scratch, MASK_FOLDER, 0) < 0)
		return fail_errno(err, "cannot prepare the masks");
	return 0;
}

int view_attach_shares(struct builder *builder, struct error *err)
{
	vec_each(share, &builder->view->shares) {
		if (!share->source && mkdirat(builder->scratch, "blank", 0755) == 0)
			share->tree = clone_mounts(builder->scratch, "blank", 0);
		auto_close int target = open_mount_point(builder, share, err);
		if (target < 0)
			return -1;
		if (attach_mounts(share->tree, target) < 0)
			return fail_errno(err, "cannot mount at %s", share->at);
		if (apply_guards(builder, share, err) < 0)
			return -1;
		close_fd(&share->tree);
	}
	return 0;
}

/* Only what is attached somewhere can be mounted on, so both lie over the root for a moment. */
int share_guard_apart(struct share *share, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_close int masks =
		new_mount("tmpfs", (const char *[]){ NULL }, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
	struct builder builder = { .arena = &arena, .scratch = masks };
	bool is_folder = S_ISDIR(share->st.st_mode);
	if (masks < 0 || move_mount(masks, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
	    view_prepare_masks(&builder, err) < 0 ||
	    (is_folder ? mkdirat(masks, "share", 0755)
		       : mknodat(masks, "share", S_IFREG | 0644, 0)) < 0 ||
	    move_mount(share->tree, "", masks, "share", MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return fail_errno(err, "cannot mount %s", share->source);
	if (apply_guards(&builder, share, err) < 0)
		return -1;
	int tree = clone_mounts(share->tree, "", 0);
	return tree < 0 ? fail_errno(err, "cannot mount %s", share->source) : tree;
}
