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
#include "programs/init/probe/attempts.h"
#include "wire/sync.h"

enum {
	USER_FAULTS_ONLY = 1
};

/* NAME. The arguments are mostly invalid, so a kernel that gets the call only complains of them. */
static int make_call(char *const *arguments)
{
	static const struct {
		const char *name;
		long number, first, second, third;
	} calls[] = {
		{ "bpf", SYS_bpf, -1 },
		{ "io_uring", SYS_io_uring_setup },
		{ "keyctl", SYS_keyctl },
		{ "perf", SYS_perf_event_open },
		{ "setns", SYS_setns, -1 },
		{ "tiocsti", SYS_ioctl, -1, TIOCSTI },
		{ "uevent", SYS_socket, AF_NETLINK, SOCK_DGRAM, NETLINK_KOBJECT_UEVENT },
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

static int may_hold_capability(char *const *arguments)
{
	for (unsigned long capability = 0; capability <= CAP_LAST_CAP; capability++)
		if (prctl(PR_CAPBSET_READ, capability) > 0)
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
	{ "memory", read_shared_memory },
	{ 0 },
};
