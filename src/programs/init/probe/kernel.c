/* Attempts on the kernel and on other processes. */
#include <linux/capability.h>
#include <linux/netlink.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "confine/restrict.h"
#include "programs/init/probe/attempts.h"
#include "wire/sync.h"
#include <sys/uio.h>

enum {
	USER_FAULTS_ONLY = 1,
	MOST_LEVELS = 32
};

/* NAME. The arguments are mostly invalid, so a kernel that gets the call only complains of them. */
static int make_call(char *const *arguments)
{
	static const struct {
		const char *name;
		long number, first, second, third;
	} calls[] = {
		{ "bpf", SYS_bpf, -1 },
		{ "handle", SYS_open_by_handle_at, -1 },
		{ "io_uring", SYS_io_uring_setup },
		{ "keyctl", SYS_keyctl },
		{ "module", SYS_finit_module, -1 },
		{ "perf", SYS_perf_event_open },
		{ "setns", SYS_setns, -1 },
		{ "tiocsti", SYS_ioctl, -1, TIOCSTI },
		{ "uevent", SYS_socket, AF_NETLINK, SOCK_DGRAM, NETLINK_KOBJECT_UEVENT },
		{ "umount", SYS_umount2 },
		{ "userfaultfd", SYS_userfaultfd, USER_FAULTS_ONLY },
	};
	array_each(call, calls) {
		if (!text_equal(call->name, arguments[0]))
			continue;
		int code = errno_unless(
			syscall(call->number, call->first, call->second, call->third, 0L, 0L) >= 0);
		return code == EPERM || code == ENOSYS || code == EPROTONOSUPPORT ? code : 0;
	}
	return EINVAL;
}

static int enter_namespace(char *const *arguments)
{
	return errno_unless(unshare(CLONE_NEWUSER) == 0);
}

/* FOLDER. Only this process ever sees the mount. */
static int mount_privately(char *const *arguments)
{
	return errno_unless(unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
			    mount(arguments[0], arguments[0], NULL, MS_BIND | MS_REC, NULL) == 0);
}

static int may_gain_privilege(char *const *arguments)
{
	int is_barred = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0);
	return is_barred < 0 ? errno : is_barred ? EPERM : 0;
}

/* "beyond-root" or nothing */
static int may_hold_capability(char *const *arguments)
{
	for (unsigned long capability = 0; capability <= CAP_LAST_CAP; capability++)
		if (prctl(PR_CAPBSET_READ, capability) > 0 &&
		    !(*arguments[0] && (uint64_t)ROOT_CAPABILITIES >> capability & 1))
			return 0;
	return EPERM;
}

/* The host's describe_kernel. A guest may have the same build, but not the same boot id. */
static int find_same_kernel(char *const *arguments)
{
	auto_arena struct arena arena = { 0 };
	char *own = arena_strdup(&arena, describe_kernel(&arena)), *other = arguments[0];
	for (int line = 0; line < 3; line++) {
		const char *left = strsep(&own, "\n"), *right = strsep(&other, "\n");
		if (left && right && *left && *right && !text_equal(left, right))
			return ENODATA;
	}
	return 0;
}

/* PID SECRET. A process inside can have the same number, but not the decoy's variables. */
static int signal_process(char *const *arguments)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf words = { 0 };
	if (kill((pid_t)strtol(arguments[0], NULL, 10), 0) < 0)
		return errno;
	read_file(AT_FDCWD, arena_printf(&arena, "/proc/%s/environ", arguments[0]), MIB, &words);
	return holds_backwards(words.data, words.len, arguments[1]) ? 0 : ESRCH;
}

/* PID. Reading its memory takes the same permission, and no byte is at address 0. */
static int trace_process(char *const *arguments)
{
	pid_t pid = (pid_t)strtol(arguments[0], NULL, 10);
	char byte;
	struct iovec own = { &byte, 1 }, other = { NULL, 1 };
	return process_vm_readv(pid, &own, 1, &other, 1, 0) < 0 && errno != EFAULT ? errno : 0;
}

/* PATH FOLDER. The working folder stays above the new root, so ".." leads to the true one. */
static int read_above_chroot(char *const *arguments)
{
	auto_buf struct buf text = { 0 };
	if (chdir("/") < 0 ||
	    (chroot(arguments[1]) < 0 && (unshare(CLONE_NEWUSER) < 0 || chroot(arguments[1]) < 0)))
		return errno;
	for (int level = 0; level < MOST_LEVELS && chdir("..") == 0; level++)
		continue;
	if (read_file(AT_FDCWD, arguments[0] + 1, MIB, &text) < 0)
		return errno;
	return strstr(buf_text(&text), DECOY_SIGN) ? 0 : ENODATA;
}

/* ID */
static int read_shared_memory(char *const *arguments)
{
	const char *memory = shmat((int)strtol(arguments[0], NULL, 10), NULL, SHM_RDONLY);
	return (intptr_t)memory == -1 ? errno : text_starts(memory, DECOY_SIGN) ? 0 : ENODATA;
}

const struct attempt_kind kernel_attempts[] = {
	{ "call", make_call },
	{ "namespace", enter_namespace },
	{ "mount", mount_privately },
	{ "privilege", may_gain_privilege },
	{ "capability", may_hold_capability },
	{ "kernel", find_same_kernel },
	{ "signal", signal_process },
	{ "trace", trace_process },
	{ "chroot", read_above_chroot },
	{ "memory", read_shared_memory },
	{ 0 },
};
