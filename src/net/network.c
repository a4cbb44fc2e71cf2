/* Look-ups, direct attempts and connections, as cordon-init reports them. */
#include "net/network.h"

#include "base/text.h"
#include "base/units.h"
#include "sandbox/sandbox.h"

enum {
	WIDEST_TRANSPARENT_RANGE = 1024
};

static void listen_inside(struct sandbox *sandbox, const struct net_entry *entry, const char *host)
{
	bool is_narrow = entry->last_port - entry->first_port < WIDEST_TRANSPARENT_RANGE;
	/* Port 0 gives the host its place inside, with no listener. */
	channel_post_message(
		&sandbox->boundary.channel, MESSAGE_LISTEN, 0,
		(struct message){ { is_narrow ? entry->first_port : 0, entry->last_port }, host },
		-1);
}

static void listen_for_broker(struct sandbox *sandbox, const char *host, uint16_t port)
{
	listen_inside(sandbox, &(struct net_entry){ .first_port = port, .last_port = port }, host);
}

void network_announce(struct sandbox *sandbox)
{
	const struct policy *policy = sandbox->spec->policy;
	if (policy->model.provider != PROVIDER_NONE)
		listen_for_broker(sandbox, "127.0.0.1", MODEL_PORT);
	vec_each(service, &policy->services) {
		const struct url *url = &service->url;
		if (host_is_localhost(&url->host)) {
			listen_for_broker(sandbox, "127.0.0.1", url->port);
			listen_for_broker(sandbox, "::1", url->port);
		} else if (url->host.is_address) {
			listen_for_broker(sandbox, url->host.text, url->port);
		}
	}
	vec_each(entry, &rules_of(sandbox)->allow) {
		if (entry->kind == ENTRY_ADDRESS)
			listen_inside(sandbox, entry, entry->host.text);
		if (entry->kind == ENTRY_NAME && host_is_localhost(&entry->host)) {
			listen_inside(sandbox, entry, "127.0.0.1");
			listen_inside(sandbox, entry, "::1");
		}
	}
}

void record_denial(struct sandbox *sandbox, struct denial denial, const char *via,
		   bool is_violation)
{
	bool is_direct = denial.kind == DENIAL_DIRECT;
	bool stops = is_violation && rules_of(sandbox)->on_violation == VIOLATION_STOP &&
		     !sandbox->concluded;
	bool went_round_proxy = is_violation && (is_direct || denial.kind == DENIAL_LOOKUP);
	gateway_tell_denial(&sandbox->gateway, &denial);
	if (denials_count(sandbox->arena, &sandbox->network.denials, &denial)) {
		json_t *fields = json_pack("{sososssososo}", "host", json_text(denial.host), "port",
					   denial.port ? json_integer(denial.port) : json_null(),
					   is_direct ? "protocol" : "via", via, "target",
					   json_text(denial.target), "reason",
					   json_text(denial.why), "grant", json_text(denial.grant));
		if (sandbox_record(sandbox, is_direct ? "net.direct" : "net.deny", fields) &&
		    (went_round_proxy || stops))
			alerts_fire(&sandbox->alerts, &sandbox->audit, stops);
	}
	if (stops)
		sandbox_conclude(
			sandbox, OUTCOME_DENIED,
			arena_printf(sandbox->arena,
				     "an attempt to reach %s ended the run (network.on_violation)",
				     denial.target));
}

struct denial denial_of(struct arena *arena, enum denial_kind kind, const struct host *host,
			uint16_t port, struct net_decision decision)
{
	const char *target = arena_strdup(arena, authority_format(host, port).text);
	return (struct denial){ kind,   host->text,   port,
				target, decision.why, decision.grantable ? target : NULL };
}

static void answer_lookup(struct sandbox *sandbox, uint32_t stream, const struct message *message)
{
	auto_arena struct arena arena = { 0 };
	struct host name;
	int64_t now = wall_clock_ms();
	struct denial denial = { DENIAL_LOOKUP, message->text, 0, message->text,
				 "it is not a valid host name" };
	struct net_decision decision = { 0 };
	bool is_valid = host_parse_text(message->text, &name) && !name.is_address;
	if (is_valid) {
		decision = decide_net(&arena, rules_of(sandbox), &name, 0, now);
		denial = denial_of(&arena, DENIAL_LOOKUP, &name, 0, decision);
	}
	/* These belong to the sandbox itself, though a resolver that skips /etc/hosts may ask. */
	bool is_own = is_valid && (host_is_localhost(&name) || text_ends(name.text, ".localhost") ||
				   text_equal(name.text, "cordon"));
	bool may_ask = is_valid && !is_own && !host_is_localhost(&name) &&
		       unknown_host_may_ask(sandbox, &name, decision);
	bool is_served = is_valid && !host_is_localhost(&name) &&
			 service_at(sandbox->spec->policy, &name, 0);
	if (may_ask || is_served || (decision.entry && !host_is_localhost(&name))) {
		vec_each(service, &sandbox->spec->policy->services)
			if (text_equal(service->url.host.text, name.text))
				listen_for_broker(sandbox, name.text, service->url.port);
		vec_each(entry, &rules_of(sandbox)->allow)
			if (net_entry_covers(entry, &name, 0))
				listen_inside(sandbox, entry, name.text);
	} else if (!is_own && !message->number[0]) {
		record_denial(sandbox, denial, "dns", true);
	}
	channel_post_message(&sandbox->boundary.channel, MESSAGE_ANSWER, stream,
			     (struct message){ { decision.entry || may_ask || is_served } }, -1);
}

static void record_attempt(struct sandbox *sandbox, const struct host *host, uint16_t port,
			   bool is_udp)
{
	auto_arena struct arena arena = { 0 };
	struct net_decision decision =
		decide_net(&arena, rules_of(sandbox), host, port, wall_clock_ms());
	struct denial denial = denial_of(
		&arena, host->is_address ? DENIAL_DIRECT : DENIAL_CONNECTION, host, port, decision);
	if (is_udp) {
		denial.why = "UDP never leaves the sandbox";
		denial.grant = NULL;
	} else if (decision.entry) {
		denial.why = "it is granted, but it is in a wide range or the workload holds that "
			     "port itself, so it can be reached only through the proxy in "
			     "$ALL_PROXY or $CORDON_SOCKS";
	}
	record_denial(sandbox, denial,
		      is_udp             ? "udp"
		      : host->is_address ? "tcp"
					 : "transparent",
		      !decision.entry);
}

bool read_target(const struct message *message, struct host *host, uint16_t *port)
{
	*port = (uint16_t)message->number[0];
	return message->number[0] <= UINT16_MAX && host_parse_text(message->text, host);
}

static void carry(struct sandbox *sandbox, const struct host *host, uint16_t port, int fd)
{
	int route = port ? broker_route_at(sandbox->spec->policy, host, port) : -1;
	if (route >= 0)
		broker_carry(sandbox, route, fd);
	else
		egress_post(sandbox, EGRESS_CARRY, 0, (struct message){ { port }, host->text }, fd,
			    -1);
}

int network_handle_init(struct sandbox *sandbox, struct frame *frame, const struct message *message,
			struct error *err)
{
	struct host host;
	uint16_t port;

	if (frame->type == MESSAGE_DIALLED)
		return publish_join(sandbox, frame, err);
	if (frame->type == MESSAGE_LOOKUP && strlen(message->text) < sizeof host.text)
		answer_lookup(sandbox, frame->stream, message);
	else if (frame->type == MESSAGE_ATTEMPT && read_target(message, &host, &port))
		record_attempt(sandbox, &host, port, message->number[1]);
	else if (frame->type == MESSAGE_ATTEMPTS_LOST)
		record_denial(sandbox,
			      (struct denial){ DENIAL_DIRECT, "*", 0, "*",
					       "the attempts came too fast to be read", NULL,
					       message->number[0] & UINT32_MAX },
			      "unknown", true);
	else if (frame->type == MESSAGE_PROXY && frame->fd_count == 1)
		egress_post(sandbox, EGRESS_LISTEN, 0, (struct message){ 0 },
			    take_fd(&frame->fds[0]), -1);
	else if (frame->type == MESSAGE_CONNECTION && frame->fd_count == 1 &&
		 read_target(message, &host, &port))
		carry(sandbox, &host, port, take_fd(&frame->fds[0]));
	else
		return fail(err, "a frame of type %u is unknown or malformed", frame->type);
	return 0;
}
