/* What a host is asked to do, and the little of the policy that it learns. */
#include "base/text.h"
#include "policy/peers.h"
#include "runtime/host/link.h"

enum {
	/* It may have to unpack an image, and make a disk of it. */
	ANSWER_TIMEOUT_MS = 3600 * 1000,
	DESCRIPTION_TIMEOUT_MS = 30000
};

#define COPY_LIMIT(name) \
	job.fixed.name = policy->limits.name.value; \
	job.fixed.name##_is_stated = policy->limits.name.stated;

struct host_job job_for(struct arena *arena, const struct launch *launch, enum host_task task)
{
	const struct policy *policy = launch->policy;
	bool has_kernel = policy->runtime_traits->needs_kernel;
	struct host_job job = { { task, .is_among_peers = policy_is_among_peers(policy),
				  .has_writable_root = policy->image.writable,
				  .is_in_memory = policy->tier == TIER_CONFIDENTIAL },
				.runtime = policy->runtime,
				.image = launch->image ? launch->image->digest.text
						       : policy->image.digest,
				.kernel = has_kernel ? policy->image.kernel : "",
				.hostname = policy_hostname(policy) };
	HOST_LIMITS(COPY_LIMIT)
	json_each(layer, launch->image ? json_object_get(launch->image->manifest, "layers") : NULL)
		vec_push(arena, &job.layers, json_get_text(layer, "digest"));
	return job;
}

/* A set of enum host_material. The host gets nothing that the job does not need. */
static unsigned materials_of(const struct host_job *job)
{
	return job->fixed.task == TASK_DESCRIBE
		       ? 0
		       : 1U << MATERIAL_IMAGE | (*job->kernel ? 1U << MATERIAL_KERNEL : 0) |
				 (job->setup.mounts.len ? 1U << MATERIAL_MOUNTS : 0);
}

static int send_wanted(struct host_link *link, const struct host_job *job,
		       const struct frame *frame, unsigned *unsent, struct error *err)
{
	static const char *const names[] = { "the image", "the kernel", "the mounts" };
	struct message message;
	if (frame->type != HOST_WANT || !message_decode(frame->payload, &message) ||
	    message.number[0] >= MATERIAL_COUNT || !(*unsent & 1U << message.number[0]) ||
	    link->channel.first)
		return fail(err, "it sent a frame of type %u that is malformed or out of order",
			    frame->type);
	enum host_material material = (enum host_material)message.number[0];
	*unsent &= ~(1U << material);
	string_list had = { 0 };
	uint64_t bytes = 0;
	json_each(layer, material == MATERIAL_IMAGE
				 ? json_object_get(link->launch->image->manifest, "layers")
				 : NULL) {
		if (layer_index < strlen(message.text) && message.text[layer_index] == '1')
			vec_push(link->arena, &had, job->layers.at[layer_index]);
		else
			bytes += (uint64_t)json_get_int(layer, "size");
	}
	if (bytes >= MIB && isatty(STDERR_FILENO))
		say("sending %llu MiB of the image to %s, which is needed once", bytes / MIB,
		    link->launch->policy->host);
	return link_send_material(link, material, &had, err) < 0
		       ? fail_within(err, "cannot send %s", names[material])
		       : 0;
}

json_t *link_ask(struct host_link *link, const struct host_job *job, struct error *err)
{
	auto_buf struct buf payload = { 0 };
	struct frame frame;
	unsigned unsent = materials_of(job);
	host_job_encode(job, &payload);
	channel_post(&link->channel, &(struct frame){ HOST_JOB, 0, slice_of(&payload) });
	int timeout_ms =
		job->fixed.task == TASK_DESCRIBE ? DESCRIPTION_TIMEOUT_MS : ANSWER_TIMEOUT_MS;
	while (link_await(link, timeout_ms, &frame, err) == 0) {
		if (frame.type != HOST_ANSWER) {
			if (send_wanted(link, job, &frame, &unsent, err) < 0)
				return NULL;
			continue;
		}
		json_auto_t *answer = json_parse(frame.payload);
		return json_is_object(answer) ? json_incref(answer)
					      : fail_null(err, "its answer is malformed");
	}
	return NULL;
}
