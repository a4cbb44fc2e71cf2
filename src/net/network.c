#include "net/network.h"

#include "base/text.h"
#include "base/units.h"
#include "net/violations.h"
#include "rules/evaluate.h"

void network_init(struct network *network, struct admission *admission, struct channel *init,
		  const credential_list *credentials, string_list *hints)
{
	struct context *context = admission->context;
	*network = (struct network){
		.admission = admission,
		.init = init,
		.routes = routes_of(context->arena, context->policy),
		.connections = { .admission = admission,
				 .routes = &network->routes,
				 .egress = &network->egress,
				 .broker = &network->broker,
				 .peering = &network->peering,
				 .hints = hints },
		.publishing = { .context = context, .egress = &network->egress, .init = init },
		.peering = { context, &network->egress, init, .hub = NO_CHANNEL,
			     .reader.channel = &network->peering.hub },
	};
	broker_init(&network->broker, admission, credentials);
	egress_init(&network->egress, context);
	network->egress.handle = connections_handle;
	network->egress.user = &network->connections;
}

void network_watch(struct network *network, struct loop *loop)
{
	enum phase phase = network->admission->context->phase;
	link_watch(&network->broker.link, loop);
	link_watch(&network->egress.link, loop);
	if (phase > PHASE_LAUNCHING && phase < PHASE_ENDING) {
		publish_watch(&network->publishing, loop);
		peering_watch(&network->peering, loop);
	}
}

bool network_is_congested(const struct network *network)
{
	return channel_is_congested(&network->egress.link.channel) ||
	       channel_is_congested(&network->broker.link.channel) ||
	       (!network->peering.is_dismissed && channel_is_congested(&network->peering.hub));
}

/* Makes the name resolve inside if a connection to it can be put to a person. */
static bool offer_unknown_host(struct network *network, const struct host *name,
			       struct net_decision decision)
{
	/* A look-up names no port, so a client that knows of no proxy gets the usual ones. */
	static const uint16_t ports[] = { 22, 80, 443 };
	auto_arena struct arena arena = { 0 };
	const struct policy *policy = network->admission->context->policy;
	if (!policy_asks_about_hosts(policy) || !(decision.entry || decision.grantable) ||
	    evaluate_unknown_host(&arena, policy, name->text).verdict != VERDICT_ASK)
		return false;
	array_each(port, ports)
		channel_post_message(network->init, MESSAGE_LISTEN, 0,
				     (struct message){ { *port, *port }, name->text }, -1);
	return true;
}

/* Returns whether the name resolves inside. A look-up that repeats another is not logged again. */
static bool look_up(struct network *network, const char *text, bool is_repeated)
{
	auto_arena struct arena arena = { 0 };
	struct denial denial = { .kind = DENIAL_LOOKUP,
				 .host = text,
				 .target = text,
				 .why = "it is not a valid host name" };
	struct host name;
	if (host_parse_text(text, &name) && !name.is_address) {
		struct net_decision decision =
			decide_net(&arena, &network->admission->context->policy->network, &name, 0,
				   wall_clock_ms());
		if (host_is_localhost(&name))
			return decision.entry;
		/* These are the sandbox's own, though a resolver that skips /etc/hosts may ask. */
		bool is_own = text_ends(name.text, ".localhost") || text_equal(name.text, "cordon");
		if ((!is_own && offer_unknown_host(network, &name, decision)) || decision.entry ||
		    routes_find_brokered(&network->routes, &name, 0)) {
			routes_announce(&network->routes, &name, network->init);
			return true;
		}
		if (is_own)
			return false;
		denial = denial_of(&arena, DENIAL_LOOKUP, &name, 0, decision);
	}
	if (!is_repeated)
		record_denial(network->admission, denial, "dns", true);
	return false;
}

static void record_attempt(struct network *network, const struct host *host, uint16_t port,
			   bool is_udp)
{
	auto_arena struct arena arena = { 0 };
	struct net_decision decision = decide_net(
		&arena, &network->admission->context->policy->network, host, port, wall_clock_ms());
	struct denial denial = denial_of(
		&arena, host->is_address ? DENIAL_DIRECT : DENIAL_CONNECTION, host, port, decision);
	if (is_udp) {
		denial.why = "UDP never leaves the sandbox";
		denial.grant = NULL;
	} else if (decision.entry) {
		denial.why = "it is granted, but here it can be reached only through the proxy in "
			     "$ALL_PROXY or $CORDON_SOCKS";
	}
	record_denial(network->admission, denial,
		      is_udp             ? "udp"
		      : host->is_address ? "tcp"
					 : "transparent",
		      !decision.entry);
}

static void carry(struct network *network, const struct host *host, uint16_t port, int fd)
{
	const struct net_route *route =
		port ? routes_find_brokered(&network->routes, host, port) : NULL;
	int member = peering_find(&network->peering, host);
	if (route)
		broker_carry(&network->broker, route->number, fd);
	else if (member >= 0)
		peering_connect(&network->peering, (size_t)member, port, fd);
	else
		egress_post(&network->egress, EGRESS_CARRY, 0,
			    (struct message){ { port }, host->text }, fd, -1);
}

static void answer_lookup(struct network *network, uint32_t stream, const struct message *message)
{
	struct host name;
	int member = host_parse_text(message->text, &name) && !name.is_address
			     ? peering_find(&network->peering, &name)
			     : -1;
	if (member >= 0) {
		peering_answer_lookup(&network->peering, (size_t)member, stream);
		return;
	}
	bool resolves = look_up(network, message->text, message->number[0]);
	channel_post_message(network->init, MESSAGE_ANSWER, stream,
			     (struct message){ { resolves } }, -1);
}

int network_handle(struct network *network, struct frame *frame, const struct message *message,
		   struct error *err)
{
	struct host host;
	uint16_t port;
	if (frame->type == MESSAGE_PORTS || (frame->type == MESSAGE_DIALLED && message->number[0]))
		return peering_handle(&network->peering, frame, message, err);
	if (frame->type == MESSAGE_DIALLED)
		return publish_join(&network->publishing, frame, err);
	if (frame->type == MESSAGE_LOOKUP && strlen(message->text) < sizeof host.text) {
		answer_lookup(network, frame->stream, message);
	} else if (frame->type == MESSAGE_ATTEMPT && read_target(message, &host, &port)) {
		record_attempt(network, &host, port, message->number[1]);
	} else if (frame->type == MESSAGE_ATTEMPTS_LOST) {
		record_denial(network->admission,
			      (struct denial){ .kind = DENIAL_DIRECT,
					       .host = "*",
					       .target = "*",
					       .why = "the attempts came too fast, or their "
						      "addresses could not be read",
					       .count = message->number[0] & UINT32_MAX },
			      "unknown", true);
	} else if (frame->type == MESSAGE_PROXY && frame->fd_count) {
		egress_post(&network->egress, EGRESS_LISTEN, 0, (struct message){ 0 },
			    take_fd(&frame->fds[0]), -1);
	} else if (frame->type == MESSAGE_CONNECTION && frame->fd_count &&
		   read_target(message, &host, &port)) {
		carry(network, &host, port, take_fd(&frame->fds[0]));
	} else {
		return fail(err, "a frame of type %u is unknown or malformed", frame->type);
	}
	return 0;
}

void network_finish(struct network *network)
{
	publish_close(&network->publishing);
	link_end(&network->egress.link);
	close_fd(&network->egress.link.program.fd);
	connections_finish(&network->connections);
	broker_finish(&network->broker);
}
