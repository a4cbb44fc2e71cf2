#include "net/hub.h"

#include "base/units.h"

enum {
	MOST_LOGGED_CONNECTIONS = 10000,
	MOST_PEER_NOTICES = 10,
	/* So that one member cannot keep the others busy by opening and closing ports. */
	TELLING_PERIOD_MS = 5
};

static uint64_t bit_of(const struct spoke *spoke)
{
	return 1ULL << spoke->member;
}

static const char *name_of(const struct spoke *spoke)
{
	return member_at(spoke->hub->context->policy, spoke->member)->name;
}

static bool is_linked(const struct spoke *spoke)
{
	return spoke->channel.fd >= 0 && !spoke->reader.has_ended;
}

static void post(struct spoke *spoke, enum hub_message type, struct message message)
{
	if (is_linked(spoke) && !spoke->hub->is_closing)
		channel_post_message(&spoke->channel, type, 0, message, -1);
}

static void record(const struct spoke *spoke, const char *event, json_t *fields)
{
	json_put(fields, "peer", json_text(name_of(spoke)));
	context_record(spoke->hub->context, event, fields);
}

static void add_notice(struct spoke *spoke, const char *text)
{
	struct context *context = spoke->hub->context;
	if (spoke->notices++ < MOST_PEER_NOTICES)
		context_add_notice(context,
				   spoke->member ? arena_printf(context->arena, "peer %s: %.1500s",
								name_of(spoke), text)
						 : arena_strdup(context->arena, text));
}

static void tell_ports(struct spoke *spoke)
{
	vec_each(other, &spoke->hub->spokes) {
		auto_buf struct buf text = { 0 };
		if (!(spoke->untold & bit_of(other)))
			continue;
		ports_format(&other->ports, &text);
		post(spoke, HUB_MIRROR, (struct message){ { other->member }, buf_text(&text) });
	}
	spoke->untold = 0;
}

/* answered has the members that these ports are new enough for. */
static void take_ports(struct spoke *spoke, const struct port_set *ports, uint64_t answered)
{
	bool has_changed = !ports_equal(ports, &spoke->ports);
	if (ports->has_more && !spoke->ports.has_more)
		add_notice(spoke,
			   "it listens on more than 256 ports, and only the lowest 256 can be "
			   "reached");
	spoke->ports = *ports;
	vec_each(other, &spoke->hub->spokes) {
		if (has_changed && other->reaches & bit_of(spoke))
			other->untold |= bit_of(spoke);
		if (spoke->askers & answered & bit_of(other)) {
			tell_ports(other);
			post(other, HUB_FRESH, (struct message){ { spoke->member } });
		}
	}
	spoke->askers &= ~answered;
}

static void refresh(struct spoke *asker, struct spoke *target)
{
	if (!target->has_begun || !is_linked(target)) {
		post(asker, HUB_FRESH, (struct message){ { target->member } });
	} else if (!(target->askers & bit_of(asker))) {
		target->askers |= bit_of(asker);
		post(target, HUB_SCAN, (struct message){ { asker->member } });
	}
}

static bool log_connection(const struct spoke *from, const struct spoke *to, uint16_t port)
{
	struct hub *hub = from->hub;
	return hub->connections++ >= MOST_LOGGED_CONNECTIONS ||
	       context_record(hub->context, "peer.connect",
			      json_pack("{sososi}", "from", json_text(name_of(from)), "to",
					json_text(name_of(to)), "port", port));
}

static void dial(const struct spoke *from, struct spoke *to, uint16_t port, int fd)
{
	if (!from->member && to->member)
		context_note_target(from->hub->context, name_of(to), true);
	channel_post_message(&to->channel, HUB_DIAL, 0, (struct message){ { port, from->member } },
			     fd);
}

/* A closed port of a peer is refused inside, so a peer that has failed counts as tried. */
static void note_failure(const struct spoke *spoke)
{
	if (spoke->member && !spoke->hub->is_closing &&
	    spoke->hub->spokes.at[0].reaches & bit_of(spoke))
		context_note_target(spoke->hub->context, name_of(spoke), false);
}

static void pass_connection(struct spoke *from, struct spoke *to, uint16_t port, int fd)
{
	if (!is_linked(to) || !to->is_up || from->hub->is_closing ||
	    to->channel.waiting_fds >= MOST_WAITING_CONNECTIONS || !log_connection(from, to, port))
		cut_connection(fd);
	else
		dial(from, to, port, fd);
}

/* The one check of `networks` that counts, since all before it are within a member's reach. */
static struct spoke *reachable(const struct spoke *from, uint64_t member)
{
	return member < from->hub->spokes.len && from->reaches & 1ULL << member
		       ? &from->hub->spokes.at[member]
		       : NULL;
}

static void take_exit(struct spoke *spoke, int status, const char *text)
{
	if (spoke->member)
		record(spoke, "peer.exit", wait_status_to_json(status));
	if (status)
		note_failure(spoke);
	if (*text)
		add_notice(spoke, text);
}

static int handle(void *user, struct frame *frame, struct error *err)
{
	struct spoke *spoke = user, *other;
	struct hub *hub = spoke->hub;
	struct message message;
	struct port_set ports;
	if (!message_decode(frame->payload, &message))
		return fail(err, "its supervisor sent a malformed frame");
	if (frame->type == HUB_UP) {
		spoke->is_up = true;
	} else if (frame->type == HUB_READY && spoke->has_begun && !spoke->is_ready) {
		spoke->is_ready = true;
		if (spoke->member)
			record(spoke, "peer.ready",
			       json_pack("{sI}", "after_ms",
					 (json_int_t)(steady_clock_ms() - hub->opened_at)));
	} else if (frame->type == HUB_PORTS && ports_parse(message.text, &ports)) {
		ports.has_more = message.number[1];
		take_ports(spoke, &ports, message.number[0]);
	} else if (frame->type == HUB_REFRESH && (other = reachable(spoke, message.number[0]))) {
		refresh(spoke, other);
	} else if (frame->type == HUB_CONNECT && frame->fd_count == 1 &&
		   (other = reachable(spoke, message.number[1]))) {
		pass_connection(spoke, other, (uint16_t)message.number[0], take_fd(&frame->fds[0]));
	} else if (frame->type == HUB_EXITED) {
		take_exit(spoke, (int)(message.number[0] & 0xffff), message.text);
	} else if (frame->type == HUB_NOTICE) {
		add_notice(spoke, message.text);
	} else if (frame->type == HUB_ENDED && !spoke->ending) {
		spoke->ending = arena_printf(hub->context->arena, "%.1800s", message.text);
	} else {
		return fail(err, "its supervisor sent a frame of type %u out of order",
			    frame->type);
	}
	return 0;
}

static void lose(void *user, const struct error *err)
{
	struct spoke *spoke = user;
	struct hub *hub = spoke->hub;
	struct context *context = hub->context;
	const char *why = spoke->ending ? spoke->ending : err ? err->text : "its supervisor died";
	shutdown(spoke->channel.fd, SHUT_RDWR);
	take_ports(spoke, &(struct port_set){ 0 }, UINT64_MAX);
	if (!spoke->member || (hub->is_closing && (!spoke->is_ready || !*why)))
		return;
	why = *why ? why : "it has ended";
	note_failure(spoke);
	record(spoke, "peer.end", json_pack("{so}", "reason", json_text(why)));
	if (hub->is_ready || hub->is_closing)
		add_notice(spoke, why);
	else
		context_conclude(context, OUTCOME_REFUSED,
				 arena_printf(context->arena, "peer %s: %s", name_of(spoke), why));
}

void hub_open(struct hub *hub, struct context *context)
{
	const struct policy *policy = context->policy;
	*hub = (struct hub){ context, .opened_at = steady_clock_ms() };
	while (hub->spokes.len < member_count(policy))
		vec_push(context->arena, &hub->spokes, (struct spoke){ 0 });
	vec_each(spoke, &hub->spokes) {
		size_t member = (size_t)(spoke - hub->spokes.at);
		*spoke = (struct spoke){ hub,
					 member,
					 NO_CHANNEL,
					 { &spoke->channel, handle, lose, spoke },
					 .waits_for = member_waits_for(policy, member) };
		for (size_t other = 0; other < hub->spokes.len; other++)
			spoke->reaches |= (uint64_t)member_reaches(policy, member, other) << other;
	}
}

int hub_add_link(struct hub *hub, size_t member)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	hub->spokes.at[member].channel =
		(struct channel){ .fd = ends[0], .limit = FRAME_LIMIT_OUTWARD };
	return ends[1];
}

static void begin_those_due(struct hub *hub)
{
	uint64_t ready = 0;
	for (size_t member = 0; member < hub->spokes.len; member++)
		ready |= (uint64_t)hub->spokes.at[member].is_ready << member;
	vec_each(spoke, &hub->spokes) {
		if (!spoke->is_up || spoke->has_begun || spoke->waits_for & ~ready)
			continue;
		spoke->has_begun = true;
		tell_ports(spoke);
		post(spoke, HUB_GO, (struct message){ 0 });
	}
	hub->is_ready = ready == (1ULL << hub->spokes.len) - 1;
	if (hub->is_ready) {
		tell_ports(hub->spokes.at);
		post(hub->spokes.at, HUB_ALL_READY, (struct message){ 0 });
	}
}

void hub_tick(struct hub *hub, struct loop *loop)
{
	if (!hub->spokes.at || context_is_over(hub->context))
		return;
	if (!hub->is_ready)
		begin_those_due(hub);
	bool has_told = false;
	vec_each(spoke, &hub->spokes) {
		if (spoke->untold && spoke->is_up && !spoke->channel.first &&
		    (!hub->tell_at || loop_is_due(loop, hub->tell_at))) {
			tell_ports(spoke);
			has_told = true;
		}
	}
	if (has_told)
		hub->tell_at = loop->now + TELLING_PERIOD_MS;
}

void hub_watch(struct hub *hub, struct loop *loop)
{
	vec_each(spoke, &hub->spokes)
		reader_watch(&spoke->reader, loop, true);
}

void hub_dismiss(struct hub *hub)
{
	hub->is_closing = true;
	vec_each(spoke, &hub->spokes)
		shutdown(spoke->channel.fd, SHUT_WR);
}

bool hub_is_deserted(const struct hub *hub)
{
	vec_each(spoke, &hub->spokes)
		if (spoke->member && is_linked(spoke))
			return false;
	return true;
}

void hub_close(struct hub *hub)
{
	if (hub->connections > MOST_LOGGED_CONNECTIONS)
		context_record(hub->context, "peer.connect",
			       json_pack("{sI}", "more",
					 (json_int_t)(hub->connections - MOST_LOGGED_CONNECTIONS)));
	vec_each(spoke, &hub->spokes)
		channel_close(&spoke->channel);
}
