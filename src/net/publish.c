#include "net/publish.h"

#include <netinet/in.h>

#include "base/units.h"
#include "wire/message.h"

enum {
	MOST_LOGGED_INBOUND = 10000
};

struct published_listener {
	struct publishing *publishing;
	struct published_port port;
	int fd;
};

int publish_port(struct publishing *publishing, const route_table *routes,
		 const struct published_port *port, struct error *err)
{
	const char *owner = routes_owner_of_port(routes, port->inside);
	if (owner)
		return fail_at(port->grant.source, err,
			       "network.publish: inside, port %u is %s, which every user of "
			       "the host could then call; publish another",
			       port->inside, owner);
	struct sockaddr_in where = { AF_INET, htons(port->outside), { htonl(INADDR_LOOPBACK) } };
	auto_close int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, (struct sockaddr *)&where, sizeof where) < 0 || listen(fd, SOMAXCONN) < 0) {
		error_format(err, errno, "network.publish: cannot listen on 127.0.0.1:%u",
			     port->outside);
		return node_blame(port->grant.source, err);
	}
	vec_push(publishing->context->arena, &publishing->listeners,
		 (struct published_listener){ publishing, *port, take_fd(&fd) });
	return 0;
}

int publish_open(struct publishing *publishing, const route_table *routes, struct error *err)
{
	vec_each(port, &publishing->context->policy->network.publish)
		if (publish_port(publishing, routes, port, err) < 0)
			return -1;
	return 0;
}

int publish_check_routes(const struct publishing *publishing, const route_table *routes,
			 struct error *err)
{
	vec_each(listener, &publishing->listeners)
		if (listener->fd >= 0 && routes_owner_of_port(routes, listener->port.inside))
			return fail(err,
				    "port %u is published, so every user of the host could then "
				    "call it",
				    listener->port.inside);
	return 0;
}

bool publish_withdraw(struct publishing *publishing, uint16_t port)
{
	bool was_open = false;
	vec_each(listener, &publishing->listeners) {
		if (listener->port.outside != port || listener->fd < 0)
			continue;
		close_fd(&listener->fd);
		was_open = true;
	}
	array_each(inbound, publishing->inbound)
		inbound->until = inbound->port == port ? 1 : inbound->until;
	if (was_open && publishing->egress->was_started)
		egress_post(publishing->egress, EGRESS_CUT, 0, (struct message){ { port }, "" }, -1,
			    -1);
	return was_open;
}

static bool is_full(const struct publishing *publishing)
{
	return publishing->accepted - publishing->joined == PENDING_INBOUND;
}

static void accept_inbound(void *user, short events)
{
	struct published_listener *listener = user;
	struct publishing *publishing = listener->publishing;
	const struct published_port *port = &listener->port;
	if (port->grant.until && port->grant.until <= wall_clock_ms())
		close_fd(&listener->fd);
	if (is_full(publishing))
		return;
	auto_close int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (fd < 0 && is_shortage(errno))
		context_fall_short(publishing->context, errno,
				   "take a connection to a published port");
	if (fd < 0 ||
	    (publishing->accepted < MOST_LOGGED_INBOUND &&
	     !context_record(publishing->context, "net.publish",
			     json_pack("{sisi}", "port", port->outside, "inside", port->inside))))
		return;
	publishing->inbound[publishing->accepted % PENDING_INBOUND] =
		(struct inbound_connection){ take_fd(&fd), port->grant.until, port->outside };
	channel_post_message(publishing->init, MESSAGE_DIAL, publishing->accepted++,
			     (struct message){ { port->inside } }, -1);
}

void publish_watch(struct publishing *publishing, struct loop *loop)
{
	if (is_full(publishing) || channel_is_congested(&publishing->egress->link.channel))
		return;
	vec_each(listener, &publishing->listeners)
		loop_watch(loop,
			   (struct watcher){ listener->fd, POLLIN, accept_inbound, listener });
}

/* The host's socket goes to cordon-egress, never inside, where it could be connected anew. */
int publish_join(struct publishing *publishing, struct frame *frame, struct error *err)
{
	if (publishing->joined == publishing->accepted || frame->stream != publishing->joined)
		return fail(err, "it answered a request to dial that was not made");
	const struct inbound_connection *inbound =
		&publishing->inbound[publishing->joined++ % PENDING_INBOUND];
	if (frame->fd_count == 0)
		close(inbound->fd);
	else
		egress_post(publishing->egress, EGRESS_JOIN, 0,
			    (struct message){ { egress_lifetime(inbound->until), inbound->port } },
			    take_fd(&frame->fds[0]), inbound->fd);
	return 0;
}

void publish_close(struct publishing *publishing)
{
	if (publishing->listeners.len && publishing->accepted > MOST_LOGGED_INBOUND)
		context_record(publishing->context, "net.publish",
			       json_pack("{sI}", "more_visitors",
					 (json_int_t)(publishing->accepted - MOST_LOGGED_INBOUND)));
	while (publishing->listeners.len)
		close_fd(&publishing->listeners.at[--publishing->listeners.len].fd);
	while (publishing->joined != publishing->accepted)
		close(publishing->inbound[publishing->joined++ % PENDING_INBOUND].fd);
}
