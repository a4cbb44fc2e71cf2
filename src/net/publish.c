/* network.publish: a port on the host's loopback that leads to one inside. */
#include <sys/socket.h>

#include "base/units.h"
#include "sandbox/sandbox.h"

enum {
	MOST_LOGGED_INBOUND = 10000
};

/* What cordon itself serves at that port of the sandbox's loopback, or NULL. */
static const char *owner_of_port(const struct policy *policy, uint16_t port)
{
	static const char *const loopbacks[] = { "localhost", "127.0.0.1", "[::1]" };
	if (port == PROXY_PORT || port == MODEL_PORT)
		return port == PROXY_PORT ? "cordon's proxy" : "cordon's way to the model";
	array_each(text, loopbacks) {
		struct host host;
		host_parse_text(*text, &host);
		if (service_at(policy, &host, port))
			return "cordon's way to a service";
		vec_each(entry, &policy->network.allow)
			if (entry->kind != ENTRY_RANGE && net_entry_covers(entry, &host, port))
				return "a granted port of the host";
	}
	return NULL;
}

int publish_open(struct sandbox *sandbox, struct error *err)
{
	struct network *network = &sandbox->network;
	vec_each(port, &rules_of(sandbox)->publish) {
		const char *owner = owner_of_port(sandbox->spec->policy, port->inside);
		if (owner)
			return fail_at(
				port->grant.source, err,
				"network.publish: inside, port %u is %s, which every user of "
				"the host could then call; publish another",
				port->inside, owner);
		struct sockaddr_in where = { AF_INET,
					     htons(port->outside),
					     { htonl(INADDR_LOOPBACK) } };
		int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
		network->listeners[network->listener_count++] = fd;
		if (fd < 0 ||
		    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
		    bind(fd, (struct sockaddr *)&where, sizeof where) < 0 ||
		    listen(fd, SOMAXCONN) < 0) {
			error_format(err, errno, "network.publish: cannot listen on 127.0.0.1:%u",
				     port->outside);
			return node_blame(port->grant.source, err);
		}
	}
	return 0;
}

void publish_interest(const struct sandbox *sandbox, struct pollfd *events)
{
	const struct network *network = &sandbox->network;
	bool has_room = network->inbound_seen - network->inbound_served < PENDING_INBOUND &&
			!channel_is_congested(&network->egress);
	for (size_t i = 0; i < network->listener_count; i++)
		events[i] = (struct pollfd){ has_room ? network->listeners[i] : -1, POLLIN, 0 };
}

void publish_accept(struct sandbox *sandbox, size_t published)
{
	struct network *network = &sandbox->network;
	const struct published_port *port = &rules_of(sandbox)->publish.at[published];
	if (port->grant.until && port->grant.until <= wall_clock_ms())
		close_fd(&network->listeners[published]);
	if (network->inbound_seen - network->inbound_served == PENDING_INBOUND)
		return;
	auto_close int fd =
		accept4(network->listeners[published], NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (fd < 0 && is_shortage(errno))
		sandbox_fall_short(sandbox, errno, "take a visitor to a published port");
	if (fd < 0 ||
	    (network->inbound_seen < MOST_LOGGED_INBOUND &&
	     !sandbox_record(sandbox, "net.publish",
			     json_pack("{sisi}", "port", port->outside, "inside", port->inside))))
		return;
	network->inbound[network->inbound_seen % PENDING_INBOUND] =
		(struct inbound_connection){ take_fd(&fd), published };
	channel_post_message(&sandbox->boundary.channel, MESSAGE_DIAL, network->inbound_seen++,
			     (struct message){ { port->inside } }, -1);
}

/* The host's socket goes to cordon-egress, never inside, where it could be connected anew. */
int publish_join(struct sandbox *sandbox, struct frame *frame, struct error *err)
{
	struct network *network = &sandbox->network;
	if (network->inbound_served == network->inbound_seen ||
	    frame->stream != network->inbound_served || frame->fd_count > 1)
		return fail(err, "it answered a request to dial that was not made");
	const struct inbound_connection *inbound =
		&network->inbound[network->inbound_served++ % PENDING_INBOUND];
	int64_t until = rules_of(sandbox)->publish.at[inbound->published].grant.until,
		left = until - wall_clock_ms();
	if (frame->fd_count == 0)
		close(inbound->fd);
	else
		egress_post(sandbox, EGRESS_JOIN, 0,
			    (struct message){ { !until     ? 0
						: left > 0 ? (uint64_t)left
							   : 1 } },
			    take_fd(&frame->fds[0]), inbound->fd);
	return 0;
}

void publish_close(struct sandbox *sandbox)
{
	struct network *network = &sandbox->network;
	if (network->listener_count && network->inbound_seen > MOST_LOGGED_INBOUND)
		sandbox_record(
			sandbox, "net.publish",
			json_pack("{sI}", "more_visitors",
				  (json_int_t)(network->inbound_seen - MOST_LOGGED_INBOUND)));
	while (network->listener_count)
		close_fd(&network->listeners[--network->listener_count]);
	while (network->inbound_served != network->inbound_seen)
		close(network->inbound[network->inbound_served++ % PENDING_INBOUND].fd);
}
