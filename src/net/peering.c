#include "net/peering.h"

#include "base/text.h"
#include "base/units.h"

enum {
	MOST_WAITERS = 1024,
	REFRESH_TIMEOUT_MS = 1000
};

/* A look-up, or with a port a client of the proxy. */
struct waiter {
	size_t member;
	uint16_t port;
	uint32_t stream;
	bool is_asked_for; /* a refresh has begun since it came */
	int64_t until;
};

struct membership membership_of(struct arena *arena, const struct policy *policy, size_t own)
{
	struct membership membership = { own, policy->peers.len > 0, .link = -1 };
	for (size_t step = 0; step < member_count(policy); step++) {
		size_t member = (own + step) % member_count(policy);
		if (step && !member_reaches(policy, own, member))
			continue;
		string_list names = member_names(arena, member_at(policy, member));
		membership.reaches |= step ? 1ULL << member : 0;
		vec_each(name, &names)
			vec_push(arena, &membership.names, (struct member_name){ *name, member });
	}
	return membership;
}

void peering_tell(struct peering *peering, enum hub_message type, struct message message)
{
	if (peering->hub.fd >= 0 && !peering->is_dismissed)
		channel_post_message(&peering->hub, type, 0, message, -1);
}

static void ask_for_scan(struct peering *peering, size_t member)
{
	peering->scans_owed |= 1ULL << member;
	channel_post_message(peering->init, MESSAGE_SCAN, 0, (struct message){ { member } }, -1);
}

void peering_tell_ready(struct peering *peering)
{
	if (peering->membership.has_peers)
		ask_for_scan(peering, peering->membership.own);
	else
		peering_tell(peering, HUB_READY, (struct message){ 0 });
}

int peering_find(const struct peering *peering, const struct host *host)
{
	const struct membership *membership = &peering->membership;
	if (!membership->has_peers)
		return -1;
	if (host->is_address) {
		int member = member_at_address(&host->address);
		uint64_t known = membership->reaches | 1ULL << membership->own;
		return member >= 0 && known & 1ULL << member ? member : -1;
	}
	vec_each(name, &membership->names)
		if (text_equal(name->name, host->text))
			return (int)name->member;
	return -1;
}

static void dial(struct peering *peering, size_t caller, uint16_t port, int fd)
{
	size_t stream = 0;
	while (stream < peering->callers.len && peering->callers.at[stream] >= 0)
		stream++;
	if (stream == MOST_WAITING_CONNECTIONS || context_is_over(peering->context)) {
		cut_connection(fd);
		return;
	}
	if (stream == peering->callers.len)
		vec_push(peering->context->arena, &peering->callers, -1);
	peering->callers.at[stream] = fd;
	channel_post_message(peering->init, MESSAGE_DIAL_FROM, (uint32_t)stream,
			     (struct message){ { port, caller } }, -1);
}

void peering_connect(struct peering *peering, size_t member, uint16_t port, int fd)
{
	if (member == peering->membership.own)
		dial(peering, member, port, fd);
	else if (peering->is_dismissed || peering->hub.waiting_fds >= MOST_WAITING_CONNECTIONS)
		cut_connection(fd);
	else
		channel_post_message(&peering->hub, HUB_CONNECT, 0,
				     (struct message){ { port, member } }, fd);
}

static void answer(struct peering *peering, const struct waiter *waiter)
{
	int ends[2];
	if (!waiter->port) {
		channel_post_message(peering->init, MESSAGE_ANSWER, waiter->stream,
				     (struct message){ { true, member_address(waiter->member) } },
				     -1);
	} else if (ports_have(&peering->ports[waiter->member], waiter->port) &&
		   socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
		peering_connect(peering, waiter->member, waiter->port, ends[0]);
		egress_post(peering->egress, EGRESS_DIVERT, waiter->stream,
			    (struct message){ { true } }, ends[1], -1);
	} else {
		egress_post(peering->egress, EGRESS_DENY, waiter->stream,
			    (struct message){ { true }, "the peer does not listen on that port" },
			    -1, -1);
	}
}

/* One at a time for each member, however many wait. */
static void ask_for_refresh(struct peering *peering, size_t member)
{
	if (peering->refreshing & 1ULL << member)
		return;
	peering->refreshing |= 1ULL << member;
	vec_each(waiter, &peering->waiters)
		waiter->is_asked_for |= waiter->member == member;
	peering_tell(peering, HUB_REFRESH, (struct message){ { member } });
}

static void await_refresh(struct peering *peering, struct waiter waiter)
{
	if (waiter.member == peering->membership.own || peering->waiters.len == MOST_WAITERS ||
	    peering->is_dismissed) {
		answer(peering, &waiter);
		return;
	}
	waiter.until = steady_clock_ms() + REFRESH_TIMEOUT_MS;
	vec_push(peering->context->arena, &peering->waiters, waiter);
	ask_for_refresh(peering, waiter.member);
}

void peering_answer_lookup(struct peering *peering, size_t member, uint32_t stream)
{
	await_refresh(peering, (struct waiter){ member, 0, stream });
}

void peering_answer_proxy(struct peering *peering, size_t member, uint16_t port, uint32_t stream)
{
	await_refresh(peering, (struct waiter){ member, port, stream });
}

/* Those whose member has a bit in refreshed, and those whose time is up. */
static void answer_waiters(struct peering *peering, uint64_t refreshed, int64_t now)
{
	size_t kept = 0;
	vec_each(waiter, &peering->waiters) {
		if (waiter->until <= now ||
		    (waiter->is_asked_for && refreshed & 1ULL << waiter->member))
			answer(peering, waiter);
		else
			peering->waiters.at[kept++] = *waiter;
	}
	peering->waiters.len = kept;
	peering->refreshing &= ~refreshed;
	vec_each(waiter, &peering->waiters)
		ask_for_refresh(peering, waiter->member);
}

static int obey_hub(void *user, struct frame *frame, struct error *err)
{
	struct peering *peering = user;
	struct message message;
	if (!message_decode(frame->payload, &message))
		return fail(err, "the hub sent a malformed frame");
	size_t member = message.number[frame->type == HUB_DIAL] % MOST_MEMBERS;
	if (frame->type == HUB_GO)
		peering->may_begin = true;
	else if (frame->type == HUB_ALL_READY)
		peering->are_all_ready = true;
	else if (frame->type == HUB_MIRROR && ports_parse(message.text, &peering->ports[member]))
		channel_post_message(peering->init, MESSAGE_MIRROR, 0, message, -1);
	else if (frame->type == HUB_SCAN)
		ask_for_scan(peering, member);
	else if (frame->type == HUB_FRESH)
		answer_waiters(peering, 1ULL << member, 0);
	else if (frame->type == HUB_DIAL && frame->fd_count == 1)
		dial(peering, member, (uint16_t)message.number[0], take_fd(&frame->fds[0]));
	else
		return fail(err, "the hub sent a frame of type %u out of order", frame->type);
	return 0;
}

static void lose_hub(void *user, const struct error *err)
{
	((struct peering *)user)->is_dismissed = true;
}

void peering_open(struct peering *peering, struct membership membership, int link)
{
	peering->membership = membership;
	peering->hub = (struct channel){ .fd = link, .limit = FRAME_LIMIT_OUTWARD };
	peering->reader = (struct reader){ &peering->hub, obey_hub, lose_hub, peering };
	peering->ports =
		arena_alloc(peering->context->arena, MOST_MEMBERS * sizeof *peering->ports);
}

void peering_join(struct peering *peering)
{
	if (peering->membership.has_peers)
		channel_post_message(peering->init, MESSAGE_JOIN, 0,
				     (struct message){ { peering->membership.own } }, -1);
	peering_tell(peering, HUB_UP, (struct message){ 0 });
}

void peering_tick(struct peering *peering, struct loop *loop)
{
	while (peering->waiters.len && loop_is_due(loop, peering->waiters.at[0].until))
		answer_waiters(peering, 0, peering->waiters.at[0].until);
}

/* The hub keeps back what a cordon-init that has stopped reading would pile up here. */
void peering_watch(struct peering *peering, struct loop *loop)
{
	reader_watch(&peering->reader, loop,
		     peering->init->waiting_bytes < FRAME_LIMIT_INWARD &&
			     !channel_is_congested(&peering->egress->link.channel));
}

static int take_ports(struct peering *peering, const struct message *message, struct error *err)
{
	uint64_t own = 1ULL << peering->membership.own, answered = message->number[0];
	if (answered & ~peering->scans_owed ||
	    !ports_parse(message->text, &peering->ports[peering->membership.own]))
		return fail(err, "its list of ports is malformed, or was not asked for");
	peering->scans_owed &= ~answered;
	peering_tell(peering, HUB_PORTS, *message);
	if (answered & own)
		peering_tell(peering, HUB_READY, (struct message){ 0 });
	return 0;
}

/* Neither socket goes into a sandbox, where it could be connected anew. */
static int join(struct peering *peering, struct frame *frame, struct error *err)
{
	if (frame->stream >= peering->callers.len || peering->callers.at[frame->stream] < 0)
		return fail(err, "it answered a request to dial that was not made");
	int caller = take_fd(&peering->callers.at[frame->stream]);
	if (frame->fd_count)
		egress_post(peering->egress, EGRESS_JOIN, 0, (struct message){ 0 },
			    take_fd(&frame->fds[0]), caller);
	else
		cut_connection(caller);
	return 0;
}

int peering_handle(struct peering *peering, struct frame *frame, const struct message *message,
		   struct error *err)
{
	if (!peering->membership.has_peers)
		return fail(err, "it spoke of peers, and there are none");
	return frame->type == MESSAGE_PORTS ? take_ports(peering, message, err)
					    : join(peering, frame, err);
}

void peering_close(struct peering *peering)
{
	vec_each(caller, &peering->callers)
		if (*caller >= 0)
			cut_connection(take_fd(caller));
	channel_close(&peering->hub);
}
