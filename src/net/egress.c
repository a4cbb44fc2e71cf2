#include "net/egress.h"

#include "base/units.h"
#include "credentials/delivery.h"
#include "wire/helper.h"

static void lose(void *user, const struct error *err)
{
	struct egress *egress = user;
	struct context *context = egress->context;
	if (link_end(&egress->link) && egress->is_finishing && !err)
		return;
	context_conclude(
		context, OUTCOME_ERROR,
		arena_printf(
			context->arena,
			"cordon-egress failed, so the network is closed and the run is ended: %s",
			err ? err->text : "it died"));
}

static int handle_frame(void *user, struct frame *frame, struct error *err)
{
	struct egress *egress = user;
	struct message message;
	if (!message_decode(frame->payload, &message))
		return fail(err, "it sent a malformed frame");
	if (frame->type == EGRESS_FAILED)
		return fail(err, "it cannot start: %s", message.text);
	return egress->handle(egress->user, frame, &message, err);
}

void egress_init(struct egress *egress, struct context *context)
{
	*egress = (struct egress){ .context = context, .link = NO_LINK };
	egress->link.reader = (struct reader){ &egress->link.channel, handle_frame, lose, egress };
}

int egress_start(struct egress *egress, struct error *err)
{
	const struct parent_proxy *parent = &egress->context->policy->network.parent_proxy;
	struct link *link = &egress->link;
	egress->was_started = true;
	if ((link->pid = helper_start(&link->program, &link->channel, err)) < 0)
		return -1;
	return parent->port ? deliver_parent_proxy(parent, &link->channel, err) : 0;
}

void egress_post(struct egress *egress, enum egress_message type, uint32_t stream,
		 struct message message, int first_fd, int second_fd)
{
	auto_buf struct buf payload = { 0 };
	message_encode(message, &payload);
	struct frame frame = { type, stream, slice_of(&payload), .fds = { first_fd, second_fd },
			       .fd_count = (size_t)(first_fd >= 0) + (second_fd >= 0) };
	struct error err;
	if (!egress->was_started && !context_is_concluded(egress->context) &&
	    egress_start(egress, &err) < 0)
		lose(egress, &err);
	/* Once the run's end is settled, nothing new is dialled. */
	bool dials = type == EGRESS_RESOLVE || type == EGRESS_DIAL || type == EGRESS_CHAIN;
	if (!link_is_up(&egress->link) || (dials && context_is_concluded(egress->context)))
		frame_close(&frame);
	else
		channel_post(&egress->link.channel, &frame);
}

void egress_ask_to_finish(struct egress *egress, uint64_t delivery_ms)
{
	egress->is_finishing = true;
	if (link_is_up(&egress->link))
		egress_post(egress, EGRESS_FINISH, 0, (struct message){ { delivery_ms } }, -1, -1);
}

uint64_t egress_lifetime(int64_t until)
{
	int64_t left = until - wall_clock_ms();
	return !until ? 0 : left > 0 ? (uint64_t)left : 1;
}
