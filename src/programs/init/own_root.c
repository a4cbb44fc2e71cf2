#include "programs/init/own_root.h"

#include <sys/mount.h>
#include <sys/syscall.h>

#include "base/path.h"
#include "base/text.h"
#include "confine/own_root.h"
#include "policy/decide.h"
#include "wire/message.h"

#define NEW_ROOT GUEST_WORK "/root"
enum {
	SPARE_FD = 64 /* above those that the channel and the sockets are given */
};

static int changes = -1;

int own_root_changes(void)
{
	return changes;
}

static int keep_changes(int upper, struct error *err)
{
	changes = fcntl(upper, F_DUPFD_CLOEXEC, SPARE_FD);
	close(upper);
	return changes < 0 ? fail_errno(err, "cannot keep the root's changes open") : 0;
}

int own_root_adopt(struct error *err)
{
	return keep_changes(UPPER_FD, err);
}

/* The folder of cordon's files goes without the mounts in it, from which the root was made. */
int own_root_enter(char **places, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	AUTO(trees_close) tree_list lower = { 0 };
	auto_close int work = open(GUEST_WORK, O_PATH | O_CLOEXEC);
	auto_close int owners = open(GUEST_OWNERS, O_RDONLY | O_CLOEXEC);
	int upper;
	if (owners < 0 && errno != ENOENT)
		return fail_errno(err, "cannot open the owners of the image's files");
	vec_push(&arena, &lower, open("/", O_PATH | O_CLOEXEC));
	auto_close int root = own_root_mount(&lower, work, owners, "", &upper, err);
	if (root < 0 || keep_changes(upper, err) < 0)
		return -1;
	for (; *places; places++)
		if (mount(*places, arena_printf(&arena, NEW_ROOT "%s", *places), NULL,
			  MS_BIND | (text_equal(*places, CORDON_FOLDER) ? 0 : MS_REC), NULL) < 0)
			return fail_errno(err, "cannot mount %s in the writable root", *places);
	/* Beneath that mount lies the host's folder, with the file that holds the root. */
	if (mount("none", NEW_ROOT GUEST_WORK, "tmpfs", MS_RDONLY, NULL) < 0 || fchdir(root) < 0 ||
	    syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
		return fail_errno(err, "cannot switch to the writable root");
	return 0;
}

static int give(int root, const char *path, const struct guest_setup *setup, struct error *err)
{
	auto_close int folder = open_beneath(root, path + 1, O_RDONLY | O_DIRECTORY);
	return fchown(folder, (uid_t)setup->fixed.uid, (gid_t)setup->fixed.gid) < 0
		       ? fail_errno(err, "cannot give %s to the sandbox's user", path)
		       : 0;
}

int own_root_hand_over(int root, const struct guest_setup *setup, struct error *err)
{
	vec_each(at, &setup->folders)
		if (give(root, *at, setup, err) < 0)
			return -1;
	return vec_any(file, &setup->files, text_equal(file->path, SANDBOX_HOME "/"))
		       ? give(root, SANDBOX_HOME, setup, err)
		       : 0;
}
