#include "programs/init/vm.h"

#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/path.h"
#include "base/text.h"
#include "confine/jail.h"
#include "programs/init/guest.h"
#include "programs/init/own_root.h"

#define IMAGE_AT "/image"
#define WORK_AT "/work"
#define MOUNTS_AT "/mounts"
#define WORKLOAD_CGROUP "/sys/fs/cgroup/workload"

enum {
	MOST_OPEN_FILES = 1 << 20
};

static struct tunnel tunnel;
static string_list disks;
/* It stays open here, so that the tunnel outlives the workload's cordon-init. */
static int inner_end;

static int add_share(struct arena *arena, struct view *view, struct share share, struct error *err)
{
	if (share.source && stat(share.source, &share.st) < 0)
		return fail_errno(err, "cannot find the copy of %s", share.at);
	vec_push(arena, &view->shares, share);
	return 0;
}

static int add_shares(struct arena *arena, const struct guest_setup *setup, struct view *view,
		      struct error *err)
{
	size_t first_on_disk = setup->fixed.has_blank_workspace;
	if (((setup->folders.len > first_on_disk || setup->fixed.has_own_root) &&
	     vm_mount_disk(&disks, VM_WORK_DISK, WORK_AT, true, err) < 0) ||
	    (setup->mounts.len && vm_mount_disk(&disks, VM_MOUNTS_DISK, MOUNTS_AT, false, err) < 0))
		return -1;
	for (size_t i = 0; i < setup->folders.len; i++) {
		const char *source =
			i < first_on_disk ? NULL : arena_printf(arena, WORK_AT "/%zu", i);
		if (source && (mkdir(source, 0755) < 0 ||
			       chown(source, (uid_t)setup->fixed.uid, (gid_t)setup->fixed.gid) < 0))
			return fail_errno(err, "cannot make a place for %s", setup->folders.at[i]);
		struct share share = { source, setup->folders.at[i], .write = true,
				       .is_ours = true };
		if (add_share(arena, view, share, err) < 0)
			return -1;
	}
	for (size_t i = 0; i < setup->mounts.len; i++) {
		struct share share = { arena_printf(arena, MOUNTS_AT "/%zu", i),
				       setup->mounts.at[i] };
		if (add_share(arena, view, share, err) < 0)
			return -1;
	}
	vec_sort(&view->shares, compare_shares);
	return 0;
}

static int plan_view(struct arena *arena, const struct guest_setup *setup, struct view *view,
		     struct error *err)
{
	if (vm_mount_disk(&disks, VM_IMAGE_DISK, IMAGE_AT, false, err) < 0)
		return -1;
	*view = (struct view){ .image.folder = IMAGE_AT,
			       .files = setup->files,
			       .home_links = setup->home_links,
			       .scratch_size = setup->fixed.scratch };
	vec_push(arena, &view->image.paths, "root");
	if (add_shares(arena, setup, view, err) < 0)
		return -1;
	if (!setup->fixed.has_own_root)
		return 0;
	view->image.is_writable = true;
	view->image.owners = "owners";
	view->image.work = WORK_AT "/root";
	return mkdir(view->image.work, 0700) < 0
		       ? fail_errno(err, "cannot make a place for the root")
		       : 0;
}

static int set_limits(struct arena *arena, const struct guest_setup *setup, struct cgroups *cgroups,
		      struct error *err)
{
	struct limits limits = { .memory.value = setup->fixed.memory,
				 .pids.value = setup->fixed.pids };
	cgroups->of[CONTROL_MEMORY] = (struct control){ .version = 2, .path = WORKLOAD_CGROUP };
	cgroups->of[CONTROL_PIDS] = cgroups->of[CONTROL_MEMORY];
	cgroups_create(arena, &limits, cgroups);
	array_each(control, cgroups->of)
		if (control->why_not)
			return fail(err, "%s", control->why_not);
	return 0;
}

static int prepare(struct guest *guest, struct arena *arena, const struct guest_setup *setup,
		   struct error *err)
{
	uid_t uid = (uid_t)setup->fixed.uid;
	gid_t gid = (gid_t)setup->fixed.gid;
	struct view view;
	struct jailed jailed;
	auto_close int program = open("/init", O_PATH | O_CLOEXEC);
	struct jail jail = {
		.identity = { .uid = uid, .host_uid = uid, .gid = gid, .host_gid = gid },
		.view = &view,
		.cgroups = &guest->cgroups,
		.landlock = guest->landlock,
		.filter = &workload_filter,
		.name = "cordon-init",
		.program = program,
		.passed_fd = inner_end
	};
	if (setup->fixed.has_own_root) {
		jail.identity = (struct identity){ .first_subuid = 1, .first_subgid = 1 };
		jail.power = POWER_ROOT;
		jail.filter = &root_filter;
		vec_push(arena, &jail.arguments, ROOT_WORD);
	}
	if (vm_freshen(setup, err) < 0 || plan_view(arena, setup, &view, err) < 0 ||
	    set_limits(arena, setup, &guest->cgroups, err) < 0)
		return -1;
	umask((mode_t)setup->fixed.umask);
	if (jail_start(&jail, &jailed, err) < 0 || jail_await(&jailed, err) < 0)
		return -1;
	guest->init = jailed.pidfd;
	/* While the namespace is held, its mounts outlive the workload. */
	if (open(arena_printf(arena, "/proc/%d/ns/mnt", jailed.pid), O_RDONLY | O_CLOEXEC) < 0 ||
	    (guest->root = open_root_of(jailed.pid)) < 0)
		return fail_errno(err, "cannot open the workload's view");
	return setup->fixed.has_own_root ? own_root_hand_over(guest->root, setup, err) : 0;
}

static void end_workload(struct guest *guest)
{
	pidfd_send_signal(guest->init, SIGKILL, NULL, 0);
	poll(&(struct pollfd){ guest->init, POLLIN, 0 }, 1, -1);
}

/* A process of its own, since a jail is started from a process with one thread. */
static int start_tunnel(int stream, bool by_vsock, struct error *err)
{
	int near[2], ends[2];
	pid_t pid = -1;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, near) < 0 ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 || (pid = fork()) < 0)
		return fail_errno(err, "cannot start the tunnel");
	if (pid == 0) {
		tunnel_init(&tunnel, near[0], stream, true);
		tunnel_add_sync(&tunnel, ends[0]);
		tunnel.far.is_plain = !by_vsock;
		tunnel.far.output = stream;
		(void)signal(SIGPIPE, SIG_IGN);
		if (write_control(AT_FDCWD, "/proc/self/oom_score_adj", "-1000") == 0 &&
		    write_all(stream, &(char){ VM_IS_UP }, 1) == 0 && set_nonblocking(stream) == 0)
			guest_carry(&tunnel);
		_exit(EXIT_REFUSED);
	}
	close(stream);
	close(near[0]);
	close(ends[0]);
	inner_end = near[1];
	return ends[1];
}

static int serve(const char *transport, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	bool by_vsock = text_equal(transport, "vsock");
	struct guest guest = { .cgroups.oom_event = -1,
			       .landlock = landlock_version(),
			       .init = -1,
			       .prepare = prepare,
			       .end_workload = end_workload };
	int stream, sync_stream;
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ MOST_OPEN_FILES, MOST_OPEN_FILES });
	setrlimit(RLIMIT_NPROC, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });
	if (vm_start_devices(err) < 0 || vm_release_disks(&arena, &disks, err) < 0 ||
	    (stream = vm_open_stream(by_vsock, err)) < 0 ||
	    (sync_stream = start_tunnel(stream, by_vsock, err)) < 0)
		return -1;
	sync_serve(sync_stream, &guest);
	return fail(err, "the tunnel has closed");
}

_Noreturn void vm_run(const char *transport)
{
	struct error err;
	serve(transport, &err);
	say("%s", err.text);
	tcdrain(STDERR_FILENO);
	/* Both VMMs end at a reboot, and only one at a power-off. */
	reboot(RB_AUTOBOOT);
	_exit(EXIT_REFUSED);
}
