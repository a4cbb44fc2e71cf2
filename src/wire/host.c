#include "wire/host.h"

#include "base/text.h"

void host_job_encode(const struct host_job *job, struct buf *out)
{
	buf_add(out, &job->fixed, sizeof job->fixed);
	buf_add_string(out, job->runtime);
	buf_add_string(out, job->image);
	buf_add_string(out, job->kernel);
	buf_add_string(out, job->hostname);
	list_encode(&job->layers, out);
	guest_setup_encode(&job->setup, out);
}

bool host_job_decode(struct arena *arena, struct slice payload, struct host_job *job)
{
	struct slice fixed;
	*job = (struct host_job){ 0 };
	payload.ptr = memcpy(arena_alloc(arena, payload.len + 1), payload.ptr, payload.len);
	if (!slice_take(&payload, sizeof job->fixed, &fixed))
		return false;
	memcpy(&job->fixed, fixed.ptr, fixed.len);
	return job->fixed.task < TASK_COUNT && slice_take_string(&payload, &job->runtime) &&
	       slice_take_string(&payload, &job->image) &&
	       slice_take_string(&payload, &job->kernel) &&
	       slice_take_string(&payload, &job->hostname) &&
	       list_decode(arena, &payload, &job->layers) &&
	       guest_setup_decode(arena, payload, &job->setup);
}

void host_evidence_encode(const struct host_evidence *evidence, struct buf *out)
{
	buf_add_string(out, evidence->provider);
	buf_add_u32(out, (uint32_t)evidence->report.len);
	buf_add(out, evidence->report.ptr, evidence->report.len);
	buf_add(out, evidence->certificates.ptr, evidence->certificates.len);
}

bool host_evidence_decode(struct slice payload, struct host_evidence *evidence)
{
	uint32_t len;
	bool is_whole = slice_take_string(&payload, &evidence->provider) &&
			slice_take_u32(&payload, &len) &&
			slice_take(&payload, len, &evidence->report);
	evidence->certificates = payload;
	return is_whole;
}

void host_post_hello(struct channel *channel)
{
	channel_post_message(channel, HOST_HELLO, 0,
			     (struct message){ { HOST_VERSION, WIRE_VERSION }, CORDON_VERSION },
			     -1);
}

int host_check_hello(const struct frame *frame, struct error *err)
{
	struct message hello;
	if (frame->type != HOST_HELLO || !message_decode(frame->payload, &hello))
		return fail(err, "the other end does not speak cordon's protocol");
	if (hello.number[0] == HOST_VERSION && hello.number[1] == WIRE_VERSION &&
	    text_equal(hello.text, CORDON_VERSION))
		return 0;
	return fail(err,
		    "the other end has cordon %.40s, and this one " CORDON_VERSION
		    "; install the same build on both",
		    hello.text);
}
