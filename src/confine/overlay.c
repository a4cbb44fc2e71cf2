#include "confine/overlay.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include "confine/restrict.h"
#include "wire/channel.h"

enum {
	MOUNT_TIMEOUT_MS = 120000
};

enum answer {
	ANSWER_FAILED = 1, /* with a struct error */
	ANSWER_MOUNTED     /* with the descriptors of a struct overlay */
};

/* A layer must lie in the mounter's own namespace, and so must a mount that maps its owner. */
static int open_layer(const char *path, int mapped)
{
	auto_close int place = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (place < 0 || mapped < 0)
		return take_fd(&place);
	return attach_mounts(mapped, place) < 0 ? -1 : mapped;
}

/*
 * `volatile` spares the unmount a sync of the whole disk. With xino, inode numbers would be too
 * large for JavaScript's numbers.
 */
static int configure(int context, const int layers[4])
{
	auto_arena struct arena arena = { 0 };
	const char *const options[][2] = {
		{ "source", "cordon" },
		{ "lowerdir",
		  arena_printf(&arena, "%s:%s", fd_path(layers[0]).text, fd_path(layers[1]).text) },
		{ "upperdir", arena_strdup(&arena, fd_path(layers[2]).text) },
		{ "workdir", arena_strdup(&arena, fd_path(layers[3]).text) },
		{ "xino", "off" },
		{ "index", "off" },
		{ "userxattr" },
		{ "volatile" },
	};
	array_each(option, options)
		if (fsconfig(context, (*option)[1] ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG,
			     (*option)[0], (*option)[1], 0) < 0)
			return -1;
	return fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0);
}

/* The kernel makes these closed even to their owner, whose `rm -r` would then fail. */
static void open_work_folders(int work)
{
	static const char *const folders[] = { "work", "work/incompat", "work/incompat/volatile" };
	array_each(folder, folders)
		if (fchmodat(work, *folder, S_IRWXU, 0) < 0)
			return;
}

/* The overlay acts with its mounter's permissions, so that becomes the workload's user first. */
static int mount_overlay(const struct overlay_plan *plan, const int mapped[2], bool by_root,
			 int fds[3], struct error *err)
{
	struct stat st;
	struct statvfs disk;
	int lower = open_layer(plan->lower->source, mapped[0]),
	    folder = open_layer(plan->folder, mapped[1]);
	int layers[] = { open_layer(plan->masks, -1), lower,
			 open_beneath(folder, OVERLAY_UPPER, O_PATH),
			 open_beneath(folder, OVERLAY_WORK, O_PATH) };
	if (array_any(layer, layers, *layer < 0) || fstat(lower, &st) < 0)
		return fail_errno(err, "cannot open the overlay's layers");
	if (!same_file(file_id_of(&st), file_id_of(&plan->lower->st)))
		return fail(err, "it was replaced while the sandbox started");
	if (identity_assume(plan->identity, by_root, err) < 0)
		return -1;
	/* Only one filter in a line of processes can have a listener. */
	if (prctl(PR_GET_SECCOMP) > 0 && listen_for_renames() < 0)
		return fail_errno(err, "renames cannot be intercepted here");
	int context = fds[2] = fsopen("overlay", FSOPEN_CLOEXEC);
	int mount =
		context < 0 || configure(context, layers) < 0
			? -1
			: fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
	if (mount < 0 || attach_mounts(mount, lower) < 0 || fstatvfs(mount, &disk) < 0 ||
	    (fds[0] = clone_mounts(mount, "", 0)) < 0 || (fds[1] = clone_mounts(mount, "", 0)) < 0)
		return fail_errno(err, "cannot mount an overlay");
	open_work_folders(layers[3]);
	return disk.f_flag & ST_RDONLY
		       ? fail(err, "the state folder cannot take an overlay's changes")
		       : 0;
}

static _Noreturn void become_mounter(const struct overlay_plan *plan, const int mapped[2],
				     bool by_root, int report)
{
	struct channel channel = { .fd = report };
	struct frame frame = { ANSWER_MOUNTED, .fd_count = 3 };
	struct error err;
	char go;
	bool is_apart = unshare(CLONE_NEWNS) == 0;
	if (read(report, &go, 1) != 1 || prctl(PR_SET_DUMPABLE, 0) < 0 || !is_apart)
		_exit(EXIT_REFUSED);
	if (mount_overlay(plan, mapped, by_root, frame.fds, &err) < 0)
		frame = (struct frame){ ANSWER_FAILED, .payload = { (const uint8_t *)err.text,
								    strlen(err.text) } };
	channel_post(&channel, &frame);
	channel_flush_fully(&channel, &err);
	_exit(0);
}

static int map_layers(const struct overlay_plan *plan, int mapped[2], struct error *err)
{
	struct share layers[] = { *plan->lower, *plan->lower };
	layers[1].source = plan->folder;
	for (int i = 0; i < 2 && plan->lower->id_mapped; i++) {
		layers[i].write = true;
		layers[i].tree = -1;
		int status = identity_map_share(plan->identity, &layers[i], err);
		mapped[i] = layers[i].tree;
		if (status < 0)
			return -1;
	}
	return 0;
}

static int start_mounter(const struct overlay_plan *plan, const int mapped[2],
			 struct overlay *overlay, struct error *err)
{
	int ends[2];
	bool by_root = geteuid() == 0;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(err, "cannot make a socket pair");
	overlay->report = ends[0];
	auto_close int child_end = ends[1];
	pid_t pid = identity_clone(0, -1);
	if (pid == 0) {
		close(overlay->report);
		become_mounter(plan, mapped, by_root, child_end);
	}
	if (pid < 0)
		return fail_errno(err, "cannot create a user namespace");
	overlay->mounter = pid;
	if (identity_write_maps(pid, plan->identity, err) < 0)
		return -1;
	send(overlay->report, "", 1, MSG_NOSIGNAL);
	return 0;
}

int overlay_begin(const struct overlay_plan *plan, struct overlay *overlay, struct error *err)
{
	int mapped[2] = { -1, -1 };
	int status =
		map_layers(plan, mapped, err) < 0 ? -1 : start_mounter(plan, mapped, overlay, err);
	array_each(fd, mapped)
		close_fd(fd);
	return status;
}

int overlay_await(struct overlay *overlay, struct error *err)
{
	struct channel channel = { .fd = take_fd(&overlay->report), .limit = sizeof err->text };
	struct frame frame = { 0 };
	int status = 0;
	if (channel_await(&channel, &frame, MOUNT_TIMEOUT_MS, err) != CHANNEL_FRAME) {
		status = fail(err, "cannot mount an overlay");
	} else if (frame.type != ANSWER_MOUNTED || frame.fd_count != 3) {
		status = fail(err, "%.*s", (int)frame.payload.len, (const char *)frame.payload.ptr);
		frame_close(&frame);
	} else {
		overlay->for_jail = frame.fds[0];
		overlay->own = frame.fds[1];
		overlay->context = frame.fds[2];
	}
	channel_close(&channel);
	return status;
}

/* Any reconfiguration has that effect, even one that changes nothing. */
void overlay_forget_names(const struct overlay *overlay)
{
	fsconfig(overlay->context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0);
}

void overlay_close(struct overlay *overlay)
{
	close_fd(&overlay->report);
	if (overlay->mounter) {
		kill(overlay->mounter, SIGKILL);
		waitpid(overlay->mounter, NULL, 0);
	}
	close_fd(&overlay->for_jail);
	close_fd(&overlay->context);
	close_fd(&overlay->own);
	*overlay = NO_OVERLAY;
}
