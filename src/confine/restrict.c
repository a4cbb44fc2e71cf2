#include "confine/restrict.h"

#include <linux/capability.h>
#include <linux/seccomp.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static int keep_only(uint32_t kept, struct error *err)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2] = { { .effective = kept, .permitted = kept } };
	/* EINVAL marks the end of the capabilities that this kernel knows. */
	for (unsigned long capability = 0; (capability < 32 && kept >> capability & 1) ||
					   prctl(PR_CAPBSET_DROP, capability) == 0;)
		capability++;
	if (errno != EINVAL || syscall(SYS_capset, &header, sets) < 0 ||
	    syscall(SYS_capget, &header, sets) < 0)
		return fail_errno(err, "cannot drop the capabilities");
	if (sets[0].permitted != kept || sets[1].permitted || (!kept && geteuid() == 0))
		return fail(err, "the sandbox still had privileges after dropping them");
	return 0;
}

int drop_capabilities(struct error *err)
{
	return keep_only(0, err);
}

int keep_setup_capabilities(struct error *err)
{
	return keep_only(1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER |
				 1U << CAP_FSETID | 1U << CAP_KILL | 1U << CAP_SETGID |
				 1U << CAP_SETUID,
			 err);
}

int load_seccomp(const struct sock_fprog *filter, struct error *err)
{
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
	    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, filter) < 0)
		return fail_errno(err, "cannot load the seccomp filter, which needs a kernel with "
				       "CONFIG_SECCOMP_FILTER");
	return 0;
}
