/* What runsc needs, and where the jail's view has it. */
#pragma once

#include "base/units.h"
#include "policy/policy.h"

#define RUNSC_BUNDLE "/etc/cordon/runsc"
#define RUNSC_ROOT RUNSC_BUNDLE "/root"
#define RUNSC_SIDECARS "/etc/cordon/gvisor-bin"
#define GUEST_INIT "/etc/cordon/init"
#define RUNSC_MEMORY (64 * MIB)

/* On the host, gVisor has threads of its own, and more and a process for each of the workload's. */
static inline uint64_t runsc_host_tasks(uint64_t pids)
{
	uint64_t tasks = 512 + 4 * pids;
	return MIN(tasks, MOST_PIDS);
}
