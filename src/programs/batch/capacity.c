/* Runs are admitted by what they may use, so that the kernel never has to choose among them. */
#include "base/text.h"
#include "confine/cgroup.h"
#include "programs/batch/batch.h"

#define SERVING_BYTES (16 * MIB)
#define RUNTIME_BYTES (64 * MIB)

uint64_t capacity_for_one(const struct policy *policy)
{
	uint64_t all = policy->limits.memory.value + SERVING_BYTES +
		       (policy_is_jail_only(policy) ? 0 : RUNTIME_BYTES);
	vec_each(peer, &policy->peers)
		all += SERVING_BYTES + RUNTIME_BYTES +
		       (peer->limits.memory.value ? peer->limits : policy->limits).memory.value;
	return all;
}

size_t capacity_count(uint64_t for_one)
{
	uint64_t host = host_available_memory(), ceiling = cgroups_memory_ceiling();
	return (size_t)(MIN(ceiling, host) / for_one);
}
