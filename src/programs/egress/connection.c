#include "programs/egress/connection.h"

#include <netinet/tcp.h>

#include "base/arena.h"
#include "base/units.h"

enum {
	GREETING_TIMEOUT_MS = 30000,
	EVICTABLE_AFTER_MS = 500
};

struct egress egress;

static void on_ready(evutil_socket_t fd, short what, void *argument)
{
	struct connection *connection = argument;
	struct end *end = fd == connection->client.fd ? &connection->client : &connection->origin;
	end->readable |= (what & EV_READ) != 0;
	end->writable |= (what & EV_WRITE) != 0;
	egress.advance(connection);
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
	egress.time_out(argument);
}

static void on_expiry(evutil_socket_t fd, short what, void *argument)
{
	struct connection *connection = argument;
	/* The resolver still holds it, so look again soon. */
	if (connection->phase == PHASE_RESOLVING)
		connection_set_timer(connection->expiry, 1);
	else
		connection_end(connection, "the grant ran out", true);
}

void connection_set_timer(struct event *timer, uint64_t ms)
{
	evtimer_add(timer,
		    (&(struct timeval){ (time_t)(ms / 1000), (suseconds_t)(ms % 1000 * 1000) }));
}

void connection_set_lifetime(struct connection *connection, uint64_t ms)
{
	if (ms)
		connection_set_timer(connection->expiry, ms);
}

void connection_attach(struct connection *connection, struct end *end, int fd)
{
	/* The client's socket has this from its listener. */
	if (end == &connection->origin)
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	*end = (struct end){ .fd = fd };
	end->event = must_have(event_new(egress.base, fd, EV_READ | EV_WRITE | EV_ET | EV_PERSIST,
					 on_ready, connection));
	event_add(end->event, NULL);
}

static void detach(struct end *end, bool with_reset)
{
	if (end->fd < 0)
		return;
	if (with_reset)
		setsockopt(end->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
			   sizeof(struct linger));
	event_free(end->event);
	close(end->fd);
	*end = (struct end){ .fd = -1 };
}

/* A flood of clients that say nothing must not keep out one that has something to say. */
bool connections_have_room(void)
{
	if (egress.count < egress.capacity)
		return true;
	int64_t before = steady_clock_ms() - EVICTABLE_AFTER_MS;
	for (size_t id = 0; id < egress.capacity; id++) {
		struct connection *idle = egress.connections[id];
		if (idle && (idle->phase <= PHASE_SOCKS_REQUEST || idle->phase == PHASE_REFUSING) &&
		    idle->greeted_at < before)
			connection_end(idle, "", false);
	}
	return egress.count < egress.capacity;
}

struct connection *connection_new(int client)
{
	static uint32_t id;
	if (!connections_have_room()) {
		close(client);
		return NULL;
	}
	while (egress.connections[id])
		id = (uint32_t)((id + 1) % egress.capacity);
	struct connection *connection = must_have(calloc(1, sizeof *connection));
	connection->id = id;
	egress.connections[id] = connection;
	egress.count++;
	connection->origin.fd = -1;
	connection->up = (struct flow){ &connection->client, &connection->origin };
	connection->down = (struct flow){ &connection->origin, &connection->client };
	connection->timer = must_have(evtimer_new(egress.base, on_timer, connection));
	connection->expiry = must_have(evtimer_new(egress.base, on_expiry, connection));
	connection->again = must_have(evtimer_new(egress.base, on_ready, connection));
	connection->greeted_at = steady_clock_ms();
	connection_attach(connection, &connection->client, client);
	connection->client.readable = connection->client.writable = true;
	connection_set_timer(connection->timer, GREETING_TIMEOUT_MS);
	return connection;
}

void connection_send(struct connection *connection, enum egress_message type,
		     struct message message)
{
	egress.is_waiting |= type != EGRESS_CLOSED && type != EGRESS_REPEATED;
	channel_post_message(&egress.channel, type, connection->id, message, -1);
}

static uint64_t carried(const struct flow *flow, uint64_t own_bytes)
{
	return flow->total > own_bytes ? flow->total - own_bytes : 0;
}

static void report_closing(struct connection *connection, const char *error)
{
	auto_buf struct buf text = { 0 };
	if (connection->addresses_tried && !connection->via_parent)
		buf_add_text(
			&text,
			host_from_ip(&connection->addresses[connection->addresses_tried - 1]).text);
	buf_add_byte(&text, ' ');
	buf_add_text(&text, error);
	connection_send(connection, EGRESS_CLOSED,
			(struct message){ { carried(&connection->up, connection->own_bytes_up),
					    carried(&connection->down, connection->own_bytes_down),
					    (uint64_t)(steady_clock_ms() - connection->asked_at) },
					  text.data });
}

void connection_drop_origin(struct connection *connection, const char *error)
{
	if (connection->on_record)
		report_closing(connection, error);
	connection->addresses_tried = 0;
	connection->on_record = false;
	connection->own_bytes_up = 0;
	connection->own_bytes_down = 0;
	connection->up.total = 0;
	connection->up.broken = false;
	connection->up.shut = false;
	connection->down.total = 0;
	connection->down.ended = false;
	connection->down.cut = false;
	evtimer_del(connection->expiry);
	flow_release(&connection->up);
	detach(&connection->origin, false);
}

void connection_end(struct connection *connection, const char *error, bool with_reset)
{
	if (with_reset)
		detach(&connection->origin, true);
	connection_drop_origin(connection, error);
	detach(&connection->client, with_reset);
	flow_release(&connection->down);
	buf_free(&connection->inbox);
	event_free(connection->timer);
	event_free(connection->expiry);
	event_free(connection->again);
	egress.connections[connection->id] = NULL;
	egress.count--;
	free(connection);
}
