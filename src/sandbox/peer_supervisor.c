/* `cordon` as the main sandbox's supervisor starts it, to supervise one peer. */
#include "base/text.h"
#include "sandbox/sandbox.h"

static bool go_on(const char *id, void *listener)
{
	return true;
}

static void post_text(struct channel *hub, enum hub_message type, const char *text)
{
	channel_post_message(hub, type, 0, (struct message){ .text = text }, -1);
}

/* Only the hub's first frame is read here, and the hub sends no other before HUB_UP. */
static json_t *receive_place(struct channel *hub, struct error *err)
{
	struct frame frame;
	json_t *place = NULL;
	int type;
	if (getsockopt(hub->fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof type }) == 0 &&
	    fcntl(hub->fd, F_SETFD, FD_CLOEXEC) == 0 &&
	    channel_await(hub, &frame, -1, err) == CHANNEL_FRAME && frame.type == HUB_PLACE)
		place = json_parse(frame.payload);
	if (strlen(json_get_text(place, "id")) == RUN_ID_LEN)
		return place;
	json_decref(place);
	return fail_null(err, PEER_WORD
			 " is how cordon starts a peer; `peers` in a policy asks for one");
}

static void supervise(struct arena *arena, const struct store *store, const struct run_spec *spec,
		      struct channel *hub)
{
	struct error ignored;
	struct sandbox *sandbox = sandbox_run(arena, store, spec);
	const char *reason = sandbox_result(sandbox)->reason;
	/* A frame may have gone only in part. */
	if (sandbox->network.peering.hub.fd >= 0)
		channel_flush_fully(&sandbox->network.peering.hub, &ignored);
	vec_each(notice, &sandbox->context.notices)
		post_text(hub, HUB_NOTICE,
			  arena_printf(arena, "%.2000s",
				       redact_text(arena, spec->redactor, *notice)));
	post_text(hub, HUB_ENDED, reason ? redact_text(arena, spec->redactor, reason) : "");
	sandbox_close(sandbox);
}

int peer_supervise(struct error *err)
{
	auto_arena struct arena arena = { 0 };
	AUTO(store_close) struct store store = { .fd = -1 };
	/* It stays open until this process has gone, which is how the hub knows. */
	static struct channel hub = { .fd = CHANNEL_FD, .limit = FRAME_LIMIT_INWARD };
	struct policy policy;
	struct membership membership;
	struct redactor redactor = { 0 };
	json_auto_t *place = receive_place(&hub, err);
	if (!place)
		return -1;
	if (place_read(&arena, place, &policy, &membership, err) < 0 ||
	    store_open(&arena, &store, err) < 0) {
		post_text(&hub, HUB_ENDED, err->text);
	} else {
		membership.link = fcntl(CHANNEL_FD, F_DUPFD_CLOEXEC, 0);
		redactor_learn(&arena, &redactor, &policy);
		supervise(&arena, &store,
			  &(struct run_spec){ .policy = &policy,
					      .redactor = &redactor,
					      .id = json_get_text(place, "id"),
					      .membership = &membership,
					      .is_gateway = true,
					      .announce = go_on },
			  &hub);
	}
	return channel_flush_fully(&hub, err);
}
