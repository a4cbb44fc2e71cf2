/* The one-way steps by which a process gives up power. */
#pragma once

#include <linux/filter.h>

#include "base/arena.h"
#include "base/error.h"
#include <linux/capability.h>

extern const struct sock_fprog workload_filter, gvisor_filter, root_filter, gvisor_root_filter,
	builder_filter, egress_filter, unpacker_filter, runtime_filter, bridge_filter, sync_filter,
	broker_filter, parser_filter, attest_filter;

/* Docker's defaults, without devices, raw sockets and the audit log. */
#define ROOT_CAPABILITIES \
	(1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_FSETID | \
	 1U << CAP_KILL | 1U << CAP_SETGID | 1U << CAP_SETUID | 1U << CAP_SETPCAP | \
	 1U << CAP_NET_BIND_SERVICE | 1U << CAP_SYS_CHROOT | 1U << CAP_SETFCAP)

/* Empties every capability set, for good, and checks that it worked. */
int drop_capabilities(struct error *err);
/* The same, but for those that root needs over its namespace's files and users. */
int keep_root_capabilities(struct error *err);
/* Also forbids new privileges. */
int load_seccomp(const struct sock_fprog *filter, struct error *err);

enum power {
	POWER_NONE,
	POWER_ROOT,        /* over its namespace's files and users; setuid programs work */
	POWER_ROOT_KEEPER, /* the same for what it starts, and more for itself, on gVisor */
	POWER_BUILDER      /* every capability of its namespace */
};
/* Loads the filter, and gives up all other power. */
int restrict_power(enum power power, const struct sock_fprog *filter, struct error *err);

/* The kernel's Landlock version, or 0 if it has none that is of use. */
int landlock_version(void);

struct landlock_grants {
	string_list readable; /* and executable */
	string_list writable;
	string_list devices; /* existing files there can be written */
	bool allows_setuid;  /* which takes CAP_SYS_ADMIN */
	int program;         /* one more file that can be executed, or -1 */
};
int landlock_confine(int version, const struct landlock_grants *grants, struct error *err);
/* From now on this thread's renames and links, and its children's, wait for an answer on the
 * descriptor. */
int listen_for_renames(void);
/* The same for connect, and for a sendto that has an address. */
int listen_for_connects(void);
