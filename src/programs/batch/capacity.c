/* Runs are admitted by what they may use, so that the kernel never has to choose among them. */
#include "base/text.h"
#include "confine/cgroup.h"
#include "programs/batch/batch.h"
#include "runtime/host/host.h"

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

/* With `host`, only the supervisor, ssh and the sync are here. */
uint64_t capacity_needed_here(const struct batch *batch)
{
	return batch->policy.host ? (1 + batch->policy.peers.len) * (SERVING_BYTES + RUNTIME_BYTES)
				  : batch->largest_run;
}

/* A host that cannot be asked gets one run at a time, whose launch then says why. */
struct capacity capacity_of(const struct batch *batch)
{
	struct error ignored;
	uint64_t memory = MIN(cgroups_memory_ceiling(), host_available_memory());
	struct capacity here = { (size_t)(memory / capacity_needed_here(batch)),
				 (size_t)sysconf(_SC_NPROCESSORS_ONLN) };
	if (!batch->policy.host)
		return here;
	json_auto_t *answer =
		host_ask(batch->arena, &batch->store, &batch->policy, TASK_DESCRIBE, &ignored);
	uint64_t there = (uint64_t)MAX(json_get_int(answer, "memory"), 0) / batch->largest_run;
	return (struct capacity){ (size_t)MIN(there, here.runs),
				  (size_t)MAX(json_get_int(answer, "processors"), 1) };
}
