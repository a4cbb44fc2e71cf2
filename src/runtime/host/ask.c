#include "runtime/host/host.h"

#include "runtime/host/link.h"

enum {
	EXIT_TIMEOUT_MS = 5000
};

static int go_on(void *user, struct error *err)
{
	return 0;
}

static int open_materials(struct arena *arena, struct launch *launch, struct image *image,
			  struct kernel *kernel, struct error *err)
{
	const struct policy *policy = launch->policy;
	launch->image = image;
	launch->kernel = kernel;
	if (image_open(arena, launch->store, policy->image.digest, image, err) < 0)
		return -1;
	return policy->runtime_traits->needs_kernel
		       ? kernel_open(arena, launch->store, policy->image.kernel, kernel, err)
		       : 0;
}

json_t *host_ask(struct arena *arena, const struct store *store, const struct policy *policy,
		 enum host_task task, struct error *err)
{
	AUTO(image_close) struct image image = NO_IMAGE;
	AUTO(kernel_close) struct kernel kernel = NO_KERNEL;
	auto_stored_attestation struct stored_attestation proof = { 0 };
	struct launch launch = { .policy = policy, .store = store, .check = go_on };
	struct host_link link = NO_LINK;
	if (task != TASK_DESCRIBE && open_materials(arena, &launch, &image, &kernel, err) < 0)
		return NULL;
	struct host_job job = job_for(arena, &launch, task);
	json_t *answer = link_open_trusted(arena, &launch, &link, &proof, err) < 0
				 ? NULL
				 : link_ask(&link, &job, err);
	link_close(&link, EXIT_TIMEOUT_MS);
	if (!answer)
		error_prefix(err, "cannot use the host %s", policy->host);
	return answer;
}

int host_challenge(struct arena *arena, const struct store *store, const struct policy *policy,
		   struct stored_attestation *proof, uint8_t report_data[REPORT_DATA_BYTES],
		   struct error *err)
{
	struct policy confidential = *policy;
	struct launch launch = { .policy = &confidential, .store = store, .check = go_on };
	struct host_link link = NO_LINK;
	confidential.tier = TIER_CONFIDENTIAL;
	int status = link_open(arena, &launch, &link, err) < 0
			     ? -1
			     : link_challenge(&link, proof, report_data, err);
	link_close(&link, EXIT_TIMEOUT_MS);
	return status < 0 ? fail_within(err, "cannot use the host %s", policy->host) : 0;
}
