/* The little hardware that a microVM has: a stream to the host, and three disks. */
#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#include <linux/vm_sockets.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "programs/init/vm.h"

#define VIRTIO "/sys/bus/virtio"
#define DISK_DRIVER VIRTIO "/drivers/virtio_blk"
#define DISK_KIND "0x0002\n"
enum {
	PORT_TIMEOUT_MS = 30000
};

static int mount_at(const char *source, const char *at, const char *type, unsigned long flags,
		    const char *options)
{
	return mkdir(at, 0755) < 0 && errno != EEXIST ? -1
						      : mount(source, at, type, flags, options);
}

static int load_modules(struct error *err)
{
	auto_arena struct arena arena = { 0 };
	string_list names = { 0 };
	list_folder(&arena, AT_FDCWD, VM_MODULES, &names);
	vec_sort(&names, compare_strings);
	vec_each(name, &names) {
		const char *path = path_join(&arena, VM_MODULES, *name);
		auto_close int module = open(path, O_RDONLY | O_CLOEXEC);
		/* A probe reads the start of each disk, which would then be in the snapshot. */
		bool is_for_disks = strstr(*name, "-virtio_blk");
		if ((is_for_disks &&
		     write_control(AT_FDCWD, VIRTIO "/drivers_autoprobe", "0") < 0) ||
		    (syscall(SYS_finit_module, module, "", 0) < 0 && errno != EEXIST) ||
		    (is_for_disks && write_control(AT_FDCWD, VIRTIO "/drivers_autoprobe", "1") < 0))
			return fail_errno(err, "cannot load the module %s", *name);
		unlink(path);
	}
	return 0;
}

/* The kernel lets nobody pivot away from its first root, so a mount of it is put over that. */
static int leave_first_root(void)
{
	if (mount_at("/", "/root", NULL, MS_BIND, NULL) < 0 || chdir("/root") < 0 ||
	    mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
		return -1;
	return chdir("/");
}

int vm_start_devices(struct error *err)
{
	if (leave_first_root() < 0 || mount_at("dev", "/dev", "devtmpfs", 0, NULL) < 0 ||
	    mount_at("proc", "/proc", "proc", 0, NULL) < 0 ||
	    mount_at("sys", "/sys", "sysfs", 0, NULL) < 0 ||
	    mount("cgroup", "/sys/fs/cgroup", "cgroup2", 0, NULL) < 0 ||
	    write_control(AT_FDCWD, "/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids") < 0)
		return fail_errno(err,
				  "the kernel needs devtmpfs, and cgroups of version 2 with the "
				  "memory and pids controllers");
	/* The limit is on real memory, so a reservation beyond this small machine's must work. */
	write_control(AT_FDCWD, "/proc/sys/vm/overcommit_memory", "1");
	return load_modules(err);
}

static int open_port(void)
{
	auto_arena struct arena arena = { 0 };
	string_list ports = { 0 };
	list_folder(&arena, AT_FDCWD, "/sys/class/virtio-ports", &ports);
	errno = ENODEV;
	return ports.len ? open(path_join(&arena, "/dev", ports.at[0]), O_RDWR | O_CLOEXEC) : -1;
}

static int dial_host(void)
{
	struct sockaddr_vm host = { AF_VSOCK, .svm_port = VM_PORT, .svm_cid = VMADDR_CID_HOST };
	auto_close int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
	return fd < 0 || connect(fd, (struct sockaddr *)&host, sizeof host) < 0 ? -1 : take_fd(&fd);
}

int vm_open_stream(bool by_vsock, struct error *err)
{
	int fd;
	int64_t end = steady_clock_ms() + PORT_TIMEOUT_MS;
	while ((fd = by_vsock ? dial_host() : open_port()) < 0 && !by_vsock &&
	       steady_clock_ms() < end)
		usleep(1000);
	return fd < 0 ? fail_errno(err, "cannot reach the host by %s",
				   by_vsock ? "vsock" : "virtio-serial")
		      : fd;
}

int vm_release_disks(struct arena *arena, string_list *disks, struct error *err)
{
	string_list names = { 0 };
	list_folder(arena, AT_FDCWD, VIRTIO "/devices", &names);
	vec_sort(&names, compare_strings);
	vec_each(name, &names) {
		auto_buf struct buf kind = { 0 };
		read_file(AT_FDCWD, arena_printf(arena, VIRTIO "/devices/%s/device", *name), KIB,
			  &kind);
		if (!text_equal(buf_text(&kind), DISK_KIND))
			continue;
		if (access(path_join(arena, DISK_DRIVER, *name), F_OK) == 0 &&
		    write_control(AT_FDCWD, DISK_DRIVER "/unbind", *name) < 0)
			return fail_errno(err, "cannot release the disk %s", *name);
		vec_push(arena, disks, *name);
	}
	return disks->len == VM_DISK_COUNT && access(DISK_DRIVER, F_OK) == 0
		       ? 0
		       : fail(err,
			      "the kernel found %zu of %d disks; it needs virtio_mmio, "
			      "virtio_blk and ACPI",
			      disks->len, VM_DISK_COUNT);
}

int vm_mount_disk(const string_list *disks, size_t index, const char *at, bool is_writable,
		  struct error *err)
{
	auto_arena struct arena arena = { 0 };
	string_list names = { 0 };
	if (write_control(AT_FDCWD, DISK_DRIVER "/bind", disks->at[index]) < 0 ||
	    list_folder(&arena, AT_FDCWD,
			arena_printf(&arena, DISK_DRIVER "/%s/block", disks->at[index]),
			&names) < 0 ||
	    !names.len ||
	    mount_at(path_join(&arena, "/dev", names.at[0]), at, is_writable ? "ext4" : "erofs",
		     MS_NOSUID | MS_NODEV | (is_writable ? MS_NOATIME : MS_RDONLY),
		     is_writable ? "noinit_itable,nobarrier" : NULL) < 0)
		return fail_errno(err, "cannot mount the disk for %s", at);
	return 0;
}

int vm_freshen(const struct guest_setup *setup, struct error *err)
{
	struct {
		int bits, len;
		uint8_t bytes[sizeof setup->fixed.seed];
	} entropy = { 8 * sizeof entropy.bytes, sizeof entropy.bytes };
	struct timespec now = { (time_t)(setup->fixed.now_ms / 1000),
				(long)(setup->fixed.now_ms % 1000 * 1000000) };
	auto_close int pool = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
	memcpy(entropy.bytes, setup->fixed.seed, sizeof entropy.bytes);
	if (ioctl(pool, RNDADDENTROPY, &entropy) < 0 || ioctl(pool, RNDRESEEDCRNG) < 0)
		return fail_errno(err, "cannot seed the kernel's random numbers");
	return clock_settime(CLOCK_REALTIME, &now) < 0 ? fail_errno(err, "cannot set the clock")
						       : 0;
}
