#include "confine/restrict.h"

#include <linux/capability.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* To read an overlay's marks, and to change gVisor's NAT. */
#define KEEPERS_OWN (1U << CAP_SYS_ADMIN | 1U << CAP_NET_ADMIN)

/* What it starts can have only those in `kept`. */
static int keep_only(uint32_t kept, uint32_t for_itself, struct error *err)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2] = { { kept | for_itself, kept | for_itself } };
	/* EINVAL marks the end of the capabilities that this kernel knows. */
	for (unsigned long capability = 0; (capability < 32 && kept >> capability & 1) ||
					   prctl(PR_CAPBSET_DROP, capability) == 0;)
		capability++;
	if (errno != EINVAL || syscall(SYS_capset, &header, sets) < 0 ||
	    syscall(SYS_capget, &header, sets) < 0)
		return fail_errno(err, "cannot drop the capabilities");
	if (sets[0].permitted != (kept | for_itself) || sets[1].permitted)
		return fail(err, "the sandbox still had privileges after dropping them");
	return 0;
}

int drop_capabilities(struct error *err)
{
	return keep_only(0, 0, err);
}

int keep_root_capabilities(struct error *err)
{
	return keep_only(ROOT_CAPABILITIES, 0, err);
}

static int load_filter(const struct sock_fprog *filter, struct error *err)
{
	if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, filter) < 0)
		return fail_errno(err, "cannot load the seccomp filter, which needs a kernel with "
				       "CONFIG_SECCOMP_FILTER");
	return 0;
}

int load_seccomp(const struct sock_fprog *filter, struct error *err)
{
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0
		       ? fail_errno(err, "cannot forbid new privileges")
		       : load_filter(filter, err);
}

/* With CAP_SYS_ADMIN still there, a filter can be loaded without forbidding new privileges. */
int restrict_power(enum power power, const struct sock_fprog *filter, struct error *err)
{
	if (power == POWER_NONE)
		return drop_capabilities(err) < 0 ? -1 : load_seccomp(filter, err);
	if (load_filter(filter, err) < 0)
		return -1;
	return power == POWER_BUILDER
		       ? 0
		       : keep_only(ROOT_CAPABILITIES, power == POWER_ROOT_KEEPER ? KEEPERS_OWN : 0,
				   err);
}

static int listen_with(const struct sock_fprog *filter)
{
	unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER;
	/* Before Linux 5.19, a signal can interrupt a call that is being carried out. */
	long listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
				flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, filter);
	if (listener < 0 && errno == EINVAL)
		listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, filter);
	return (int)listener;
}

int listen_for_renames(void)
{
	/* The workload's own filter refuses the calls of other architectures, and so outranks this.
	 */
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
#ifdef SYS_rename
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rename, 5, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_link, 4, 0),
#endif
#ifdef SYS_renameat
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_renameat, 3, 0),
#endif
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_renameat2, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_linkat, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
	};
	return listen_with(&(struct sock_fprog){ ARRAY_LEN(steps), steps });
}

int listen_for_connects(void)
{
	enum {
		ADDRESS_LEN_AT = offsetof(struct seccomp_data, args[5])
	};
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_connect, 4, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sendto, 0, 2),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, ADDRESS_LEN_AT),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
	};
	return listen_with(&(struct sock_fprog){ ARRAY_LEN(steps), steps });
}
