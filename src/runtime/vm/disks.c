/* A microVM's disks and first files. The host only ever makes them, and never reads one back. */
#include <stdio.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tool.h"
#include "base/tree.h"
#include "base/units.h"
#include "policy/peers.h"
#include "runtime/vm/vm.h"

enum {
	KEPT_DISKS = 8
};

const char *const vm_disk_places[] = { "/vm/image", "/vm/work", "/vm/mounts" };

static int run_maker(const struct vm *vm, struct tool *tool, const char *package, struct error *err)
{
	const char *name = tool->argv.at[0], *for_root = path_join(vm->arena, "/usr/sbin", name);
	if (vm->launch->find_program(vm->launch->user, name, &tool->argv.at[0], err) < 0) {
		if (tool->argv.at[0] || access(for_root, X_OK) < 0)
			return fail_adding(err, "install the package %s", package);
		tool->argv.at[0] = for_root;
	}
	auto_close int null = tool->output = open("/dev/null", O_WRONLY | O_CLOEXEC);
	tool->is_apart = true;
	tool->watch = vm->launch->check;
	tool->user = vm->launch->user;
	return tool_run(tool, err);
}

/* tool has what is special to the folder. */
static int make_erofs(const struct vm *vm, struct tool tool, const char *folder, const char *disk,
		      unsigned uid, unsigned gid, struct error *err)
{
	string_list options = tool.argv;
	tool.argv = (string_list){ 0 };
	tool_add(vm->arena, &tool, "mkfs.erofs", "--quiet", "-x-1",
		 arena_printf(vm->arena, "--force-uid=%u", uid),
		 arena_printf(vm->arena, "--force-gid=%u", gid));
	vec_extend(vm->arena, &tool.argv, &options);
	tool_add(vm->arena, &tool, disk, folder);
	if (run_maker(vm, &tool, "erofs-utils", err) < 0)
		return -1;
	return chmod(disk, 0444) < 0 ? fail_errno(err, "cannot protect %s", disk) : 0;
}

static const char *stamp_of(struct arena *arena, const struct image *image, const char *path)
{
	struct stat st = { 0 };
	stat(path, &st);
	return arena_printf(arena, "%s %jx %jx.%lx", image->tree_paths.at[0], (uintmax_t)st.st_ino,
			    (uintmax_t)st.st_ctim.tv_sec, st.st_ctim.tv_nsec);
}

struct disk_use {
	int64_t at;
	const char *folder;
};

static int compare_uses(const void *left, const void *right)
{
	int64_t ours = ((const struct disk_use *)left)->at,
		theirs = ((const struct disk_use *)right)->at;
	return (ours < theirs) - (ours > theirs);
}

/* A disk shares nothing with other images', so only those last used are kept. */
static void drop_idle_disks(struct arena *arena, const struct store *store)
{
	string_list digests = stored_digests(arena, store, IMAGES_FOLDER);
	VEC(struct disk_use) uses = { 0 };
	vec_each(digest, &digests) {
		const char *folder =
			path_join(arena, IMAGES_FOLDER, *digest + strlen(DIGEST_PREFIX));
		struct stat st;
		if (fstatat(store->fd, path_join(arena, folder, IMAGE_DISK_STAMP), &st, 0) == 0)
			vec_push(arena, &uses,
				 (struct disk_use){ nanoseconds(st.st_mtim), folder });
	}
	vec_sort(&uses, compare_uses);
	for (size_t i = KEPT_DISKS; i < uses.len; i++) {
		auto_close int dir =
			open_beneath(store->fd, uses.at[i].folder, O_RDONLY | O_DIRECTORY);
		if (flock(dir, LOCK_EX | LOCK_NB) == 0 && unlinkat(dir, IMAGE_DISK_STAMP, 0) == 0)
			unlinkat(dir, IMAGE_DISK, 0);
	}
}

/* It is made at the first need, and again if anything has touched it. */
static int find_image_disk(const struct vm *vm, const char **path, struct error *err)
{
	struct arena *arena = vm->arena;
	const struct image *image = vm->launch->image;
	const char *draft = run_path(arena, vm->launch, GUEST_FOLDER "/image");
	auto_buf struct buf stamp = { 0 };
	*path = path_join(arena, image->path, IMAGE_DISK);
	auto_close int lock =
		openat(image->dir, IMAGE_DISK_LOCK, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	while (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
		if (vm->launch->check(vm->launch->user, err) < 0)
			return -1;
		usleep(2000);
	}
	if (read_file(image->dir, IMAGE_DISK_STAMP, KIB, &stamp) == 0 &&
	    text_equal(buf_text(&stamp), stamp_of(arena, image, *path))) {
		utimensat(image->dir, IMAGE_DISK_STAMP, NULL, 0);
		return 0;
	}
	/* It has the folder around the top tree, and so the list of owners too. */
	struct tool tool = { 0 };
	const char *top = path_join(arena, image->trees_folder, image->tree_paths.at[0]);
	tool_show_image(&tool, image);
	tool_add(arena, &tool, "--exclude-path=oci");
	if (make_erofs(vm, tool, path_parent(arena, top), draft, 0, 0, err) < 0)
		return fail_within(err, "cannot make a disk of the image");
	auto_close int made = open(draft, O_RDONLY | O_CLOEXEC);
	const char *fresh =
		fsync(made) < 0 || rename(draft, *path) < 0 ? NULL : stamp_of(arena, image, *path);
	if (!fresh || replace_file(image->dir, IMAGE_DISK_STAMP, fresh, strlen(fresh)) < 0)
		return fail_errno(err, "cannot store the image's disk");
	drop_idle_disks(arena, vm->launch->store);
	return 0;
}

static int check_room(const struct launch *launch, struct error *err)
{
	uint64_t needed = launch->workspace_bytes + launch->policy->limits.disk.value;
	struct statvfs disk;
	if (fstatvfs(launch->run->dir, &disk) < 0)
		return fail_errno(err, "cannot measure the free space in %s", launch->store->path);
	if (disk.f_bavail * disk.f_frsize >= needed)
		return 0;
	return fail(err,
		    "the microVM's disk may grow to %llu MiB, and %s has %llu MiB free; lower "
		    "limits.disk, or set CORDON_STATE to a larger disk",
		    needed / MIB, launch->store->path, disk.f_bavail * disk.f_frsize / MIB);
}

/* The run's folder keeps others from it, and the VMM is not the operator when that is root. */
static int make_work_disk(const struct vm *vm, const char *path, bool is_used, struct error *err)
{
	struct tool tool = { 0 };
	if (is_used && check_room(vm->launch, err) < 0)
		return -1;
	auto_close int disk = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (disk < 0 || fchmod(disk, 0666) < 0 ||
	    ftruncate(disk, (off_t)(is_used ? workspace_room(vm->launch) : MIB)) < 0)
		return fail_errno(err, "cannot make the microVM's disk");
	tool_add(vm->arena, &tool, "mke2fs", "-qF", "-text4", "-b4096", "-i4096", "-I256", "-m0",
		 "-Onone,extent,flex_bg,sparse_super2,uninit_bg,dir_index,dir_nlink,filetype,"
		 "large_file,huge_file,extra_isize,ext_attr,64bit",
		 "-Elazy_itable_init=1,nodiscard,num_backup_sb=0", path);
	vec_push(vm->arena, &tool.env, "MKE2FS_CONFIG=/dev/null");
	return is_used ? run_maker(vm, &tool, "e2fsprogs", err) : 0;
}

int vm_make_disks(struct vm *vm, const struct guest_setup *setup, struct error *err)
{
	const struct launch *launch = vm->launch;
	const char *paths[VM_DISK_COUNT] = {
		[VM_WORK_DISK] = run_path(vm->arena, launch, GUEST_FOLDER "/work"),
		[VM_MOUNTS_DISK] = run_path(vm->arena, launch, COPIES_FOLDER ".erofs"),
	};
	if (make_work_disk(vm, paths[VM_WORK_DISK],
			   setup->folders.len > setup->fixed.has_blank_workspace ||
				   setup->fixed.has_own_root,
			   err) < 0 ||
	    find_image_disk(vm, &paths[VM_IMAGE_DISK], err) < 0)
		return -1;
	/* Every guest has the same devices, so that one snapshot serves them all. */
	if (!setup->mounts.len)
		paths[VM_MOUNTS_DISK] = paths[VM_IMAGE_DISK];
	else if (make_erofs(vm, (struct tool){ 0 }, run_path(vm->arena, launch, COPIES_FOLDER),
			    paths[VM_MOUNTS_DISK], launch->identity.uid, launch->identity.gid,
			    err) < 0)
		return fail_within(err, "cannot make a disk of the mounts");
	for (int i = 0; i < VM_DISK_COUNT; i++)
		if (vm_show(vm, paths[i], vm_disk_places[i], i == VM_WORK_DISK, err) < 0)
			return -1;
	return vm_show(vm,
		       arena_printf(vm->arena, "%s/" KERNELS_FOLDER "/%s/" KERNEL_PROGRAM,
				    launch->store->path, digest_hex(&launch->kernel->digest)),
		       VM_KERNEL, false, err);
}

/* One entry of a cpio archive in the kernel's "newc" form. content is -1 for none. */
static int add_entry(int archive, const char *name, mode_t mode, int content)
{
	static const char padding[4];
	auto_buf struct buf header = { 0 };
	struct stat st = { 0 };
	if (content >= 0 && fstat(content, &st) < 0)
		return -1;
	buf_printf(&header, "070701%08x%08x%016x%08x%08x%08x%032x%08zx%08x%s", 0, mode, 0, 1, 0,
		   (unsigned)st.st_size, 0, strlen(name) + 1, 0, name);
	buf_add(&header, padding, 4 - header.len % 4);
	if (write_all(archive, header.data, header.len) < 0)
		return -1;
	for (off_t at = 0; at < st.st_size;)
		if (sendfile(archive, content, &at, (size_t)(st.st_size - at)) <= 0)
			return -1;
	return write_all(archive, padding, (size_t)-st.st_size % 4);
}

int vm_make_initramfs(struct vm *vm, struct error *err)
{
	const struct launch *launch = vm->launch;
	const char *path = run_path(vm->arena, launch, GUEST_FOLDER "/initramfs");
	auto_close int init = open(fd_path(launch->init.fd).text, O_RDONLY | O_CLOEXEC);
	auto_close int archive = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	bool is_whole = init >= 0 && archive >= 0 && fchmod(archive, 0644) == 0 &&
			add_entry(archive, "init", S_IFREG | 0755, init) == 0 &&
			add_entry(archive, &VM_MODULES[1], S_IFDIR | 0755, -1) == 0;
	vec_each(module, &launch->kernel->modules) {
		/* Netfilter's are only for the NAT to peers. */
		if (text_starts(module->name, "nf") && !policy_is_among_peers(launch->policy))
			continue;
		const char *name = arena_printf(vm->arena, "%s/%02td-%s", &VM_MODULES[1],
						module - launch->kernel->modules.at, module->name);
		is_whole = is_whole && add_entry(archive, name, S_IFREG | 0644, module->fd) == 0;
	}
	if (!is_whole || add_entry(archive, "TRAILER!!!", 0, -1) < 0)
		return fail_errno(err, "cannot write the guest's first files");
	return vm_show(vm, path, VM_INITRAMFS, false, err);
}
