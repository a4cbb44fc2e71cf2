/* The part of the view that every sandbox has: system folders, /etc, /dev, /proc and scratch. */
#include "confine/view.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "confine/sysfs.h"
#include "policy/decide.h"

#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

/* The working folder is the new root throughout, and nothing untrusted is in it yet. */

static int change_mounts(const char *path, unsigned flags, uint64_t set, uint64_t clear)
{
	struct mount_attr change = { .attr_set = set, .attr_clr = clear };
	return mount_setattr(AT_FDCWD, path, flags, &change, sizeof change);
}

static int ensure_folder(const char *name)
{
	return mkdir(name, 0755) < 0 && errno != EEXIST ? -1 : 0;
}

static int make_parents(struct builder *builder, const char *path)
{
	const char *slash = strchr(path, '/');
	if (!slash ||
	    (!strchr(slash + 1, '/') && (text_starts(path, "etc/") || text_starts(path, "dev/"))))
		return 0;
	auto_close int parent =
		make_dirs_beneath(builder->root, path_parent(builder->arena, path), 0755);
	return parent < 0 ? -1 : 0;
}

/* Shows a host path at the same place. A link is copied, and what is missing is left out. */
static int show_host_path(struct builder *builder, const char *host_path, struct error *err)
{
	const char *inside = host_path + 1;
	char target[PATH_MAX + 1] = "";
	struct stat st;
	if (lstat(host_path, &st) < 0)
		return 0;
	int status = make_parents(builder, inside);
	if (status == 0 && S_ISLNK(st.st_mode))
		status = readlink(host_path, target, PATH_MAX) < 0 ? -1 : symlink(target, inside);
	else if (status == 0 && (S_ISDIR(st.st_mode) ? mkdir(inside, 0755)
						     : mknod(inside, S_IFREG | 0644, 0)) == 0)
		status = mount(host_path, inside, NULL, MS_BIND | MS_REC, NULL);
	else
		status = -1;
	return status < 0 ? fail_errno(err, "cannot show %s inside", host_path) : 0;
}

static int show_system(struct builder *builder, struct error *err)
{
	struct arena *arena = builder->arena;
	string_list names = { 0 };
	for (const char *const *folder = system_folders; *folder; folder++)
		if (show_host_path(builder, *folder, err) < 0)
			return -1;
	if (list_folder(arena, AT_FDCWD, "/etc", &names) < 0)
		return fail_errno(err, "cannot list /etc");
	for (const char *const *setting = system_settings; *setting; setting++) {
		if (!strchr(*setting, '*')) {
			if (show_host_path(builder, path_join(arena, "/etc", *setting), err) < 0)
				return -1;
			continue;
		}
		vec_each(name, &names)
			if (fnmatch(*setting, *name, 0) == 0 &&
			    show_host_path(builder, path_join(arena, "/etc", *name), err) < 0)
				return -1;
	}
	for (const char *const *setting = terminal_settings;
	     builder->view->has_terminal && *setting; setting++)
		if (show_host_path(builder, path_join(arena, "/etc", *setting), err) < 0)
			return -1;
	/* One call covers them all. The root itself stays writable until the end. */
	if (change_mounts(".", AT_RECURSIVE, MOUNT_ATTR_RDONLY | INERT, 0) < 0 ||
	    change_mounts(".", 0, 0, MOUNT_ATTR_RDONLY) < 0)
		return fail_errno(err, "cannot make the system folders read-only");
	return 0;
}

static int write_folder(const char *at)
{
	bool is_for_all = text_equal(at, "/tmp/") || text_equal(at, "/var/tmp/");
	return ensure_folder(at + 1) < 0 || (is_for_all && chmod(at + 1, 01777) < 0) ? -1 : 0;
}

static int write_generated(struct builder *builder, struct error *err)
{
	vec_each(file, &builder->view->files) {
		const char *path = file->path + 1;
		if (make_parents(builder, path) < 0 ||
		    (text_ends(path, "/") ? write_folder(file->path)
		     : file->is_link      ? symlink(file->content, path)
					  : create_file(AT_FDCWD, path, 0644, file->content,
							strlen(file->content))) < 0)
			return fail_errno(err, "cannot write %s inside", file->path);
	}
	return 0;
}

static int make_devices(struct builder *builder, struct error *err)
{
	static const char *const devices[] = { "/dev/null",   "/dev/zero",    "/dev/full",
					       "/dev/random", "/dev/urandom", "/dev/tty" };
	static const char *const links[][2] = {
		{ "dev/ptmx", "pts/ptmx" },          { "dev/fd", "/proc/self/fd" },
		{ "dev/stdin", "/proc/self/fd/0" },  { "dev/stdout", "/proc/self/fd/1" },
		{ "dev/stderr", "/proc/self/fd/2" },
	};
	array_each(device, devices)
		if (show_host_path(builder, *device, err) < 0)
			return -1;
	array_each(link, links)
		if (symlink((*link)[1], (*link)[0]) < 0)
			return fail_errno(err, "cannot make /%s", (*link)[0]);
	if (mkdir("dev/pts", 0755) < 0 ||
	    mount("devpts", "dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
		  "newinstance,ptmxmode=0666,mode=0620,max=256") < 0)
		return fail_errno(err, "cannot mount /dev/pts");
	return 0;
}

static int make_proc(const struct view *view, struct error *err)
{
	/* Other files are for the kernel's own root. Only a microVM's workload can have its id. */
	static const char *const files[] = {
		"proc/cmdline",  "proc/keys",       "proc/key-users",
		"proc/kallsyms", "proc/interrupts", "proc/sched_debug"
	};
	static const char *const folders[] = { "proc/acpi", "proc/asound", "proc/scsi" };
	if (ensure_folder("proc") < 0 ||
	    mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0) {
		error_format(err, errno, "cannot mount /proc");
		if (err->code == EPERM)
			error_append(
				err,
				"the kernel forbids it where parts of /proc are masked, as in a "
				"container; run cordon on the host, or give Docker "
				"--security-opt systempaths=unconfined");
		return -1;
	}

	/* Masks would keep the runtime from mounting its own /proc, which the workload sees. */
	if (view->carries_runtime)
		return 0;
	array_each(file, files)
		if (mount("/dev/null", *file, NULL, MS_BIND, NULL) < 0 && errno != ENOENT)
			return fail_errno(err, "cannot mask /%s", *file);
	array_each(folder, folders)
		if (mount("none", *folder, "tmpfs", MS_RDONLY, NULL) < 0 && errno != ENOENT)
			return fail_errno(err, "cannot mask /%s", *folder);
	if (geteuid() == 0 && mount("/dev/null", "proc/sysrq-trigger", NULL, MS_BIND, NULL) < 0 &&
	    errno != ENOENT)
		return fail_errno(err, "cannot mask /proc/sysrq-trigger");
	if (mount("proc/sys", "proc/sys", NULL, MS_BIND, NULL) < 0 ||
	    change_mounts("proc/sys", 0, MOUNT_ATTR_RDONLY, 0) < 0)
		return fail_errno(err, "cannot make /proc/sys read-only");
	return 0;
}

int link_into_home(struct arena *arena, int home, const generated_list *links, struct error *err)
{
	vec_each(link, links) {
		auto_close int parent =
			make_dirs_beneath(home, path_parent(arena, link->path), 0755);
		/* ELOOP: an earlier link already leads there. */
		if (parent < 0 ? errno != ELOOP && errno != ENOTDIR
			       : symlinkat(link->content, parent, path_name(link->path)) < 0)
			return fail_errno(err, "cannot link ~/%s inside", link->path);
	}
	return 0;
}

/* One tmpfs, so that one size bounds them all. Its own top folder ends up covered by /tmp. */
static int make_scratch(struct builder *builder, struct error *err)
{
	static const struct {
		const char *source, *at;
		mode_t mode;
	} parts[] = { { "tmp/shm", "dev/shm", 01777 },
		      { "tmp/var", "var/tmp", 01777 },
		      { "tmp/home", &SANDBOX_HOME[1], 0700 },
		      { "tmp/tmp", "tmp", 01777 } };
	uint64_t size = builder->view->scratch_size;
	const char *options = arena_printf(builder->arena, "size=%" PRIu64 ",nr_inodes=%" PRIu64,
					   size, 1024 + size / 2048);
	if (builder->view->image.is_writable)
		return mkdir("dev/shm", 0755) < 0 || mount("scratch", "dev/shm", "tmpfs",
							   MS_NOSUID | MS_NODEV, options) < 0
			       ? fail_errno(err, "cannot mount /dev/shm")
			       : 0;
	if (ensure_folder("tmp") < 0 ||
	    mount("scratch", "tmp", "tmpfs", MS_NOSUID | MS_NODEV, options) < 0 ||
	    (builder->scratch = open("tmp", O_PATH | O_CLOEXEC)) < 0)
		return fail_errno(err, "cannot mount the scratch space");
	array_each(part, parts) {
		auto_close int target = make_dirs_beneath(builder->root, part->at, 0755);
		if (target < 0 || mkdir(part->source, part->mode) < 0 ||
		    mount(part->source, part->at, NULL, MS_BIND, NULL) < 0)
			return fail_errno(err, "cannot mount /%s", part->at);
	}
	return view_prepare_masks(builder, err);
}

static int make_root(struct builder *builder, struct error *err)
{
	/* A mirror holds the content of one file at a time, and must hold no more. */
	const char *const options[] = {
		"mode",   "0755", builder->view->is_mirror ? "size" : NULL, "272m", "nr_inodes",
		"100000", NULL
	};
	builder->root = new_mount("tmpfs", options, INERT);
	if (builder->root < 0 ||
	    move_mount(builder->root, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
	    fchdir(builder->root) < 0 || mkdir("etc", 0755) < 0 || mkdir("dev", 0755) < 0)
		return fail_errno(err, "cannot mount the sandbox's root");
	return 0;
}

/* Until it is unmounted, the old root lies on top of the new one, where ".." leads to it. */
static int switch_root(bool has_image, struct error *err)
{
	struct statx root, above;
	/* An image leaves its skeleton there too. */
	if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ||
	    (has_image && umount2(".", MNT_DETACH) < 0) || chdir("/") < 0 ||
	    statx(AT_FDCWD, "/", 0, STATX_MNT_ID, &root) < 0 ||
	    statx(AT_FDCWD, "/..", 0, STATX_MNT_ID, &above) < 0)
		return fail_errno(err, "cannot switch to the sandbox's root");
	return root.stx_mnt_id == above.stx_mnt_id
		       ? 0
		       : fail(err, "the host's root is still mounted in the sandbox");
}

int view_prepare(struct builder *builder, struct error *err)
{
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return fail_errno(err, "cannot make the sandbox's mounts private");
	return builder->view->image.folder ? view_open_image(builder, err) : 0;
}

static int show_programs(struct builder *builder, struct error *err)
{
	if (builder->view->image.folder)
		return write_generated(builder, err) < 0 ? -1 : view_mount_image(builder, err);
	return builder->view->is_bare ? 0 : show_system(builder, err);
}

int view_enter(struct builder *builder, struct error *err)
{
	if (make_root(builder, err) < 0 || show_programs(builder, err) < 0 ||
	    make_devices(builder, err) < 0 || make_proc(builder->view, err) < 0 ||
	    (!builder->view->is_bare && sysfs_mount(builder, err) < 0) ||
	    make_scratch(builder, err) < 0)
		return -1;
	return switch_root(builder->view->image.folder != NULL, err);
}

int view_furnish(struct builder *builder, struct error *err)
{
	bool has_image = builder->view->image.folder;
	auto_close int home = open_beneath(builder->scratch, "home", O_PATH);
	if ((!has_image && write_generated(builder, err) < 0) ||
	    link_into_home(builder->arena, home, &builder->view->home_links, err) < 0 ||
	    view_attach_shares(builder, err) < 0)
		return -1;
	if (!builder->view->is_mirror && !view_makes_own_root(builder->view) &&
	    change_mounts(has_image ? "/dev" : "/", 0, MOUNT_ATTR_RDONLY, 0) < 0)
		return fail_errno(err, "cannot make the sandbox's root read-only");
	/* Guards that are added later must reach the runtime's namespaces. */
	if (builder->view->carries_runtime && mount(NULL, "/", NULL, MS_REC | MS_SHARED, NULL) < 0)
		return fail_errno(err, "cannot share the sandbox's mounts with its runtime");
	return 0;
}
