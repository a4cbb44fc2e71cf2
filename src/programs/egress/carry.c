/* Delivers the proxy's answer, and then every byte and half-close in both directions. */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "base/text.h"
#include "programs/egress/connection.h"

enum {
	STEPS_AT_ONCE = 32,
	HALF_CLOSED_CHECK_MS = 30000,
	REFUSAL_TIMEOUT_MS = 2000,
	DELIVERY_CHECK_MS = 5
};

/* Some of the origin's answer to a request for an upgrade may already be here. */
static bool settle_upgrade(struct connection *connection)
{
	static const char switching[] = "HTTP/1.1 101";
	char start[sizeof switching - 1];
	ssize_t got = recv(connection->origin.fd, start, sizeof start, MSG_PEEK);
	if ((got < 0 && errno == EAGAIN) ||
	    (got > 0 && (size_t)got < sizeof start && !memcmp(start, switching, (size_t)got)))
		return false;
	if (got == sizeof start && memcmp(start, switching, sizeof start) == 0)
		connection->inspector.allowance = UNCHECKED;
	connection->inspector.awaits_upgrade = false;
	return true;
}

static bool step_down(struct connection *connection)
{
	struct flow *down = &connection->down;
	if (!flow_flush(down) || down->broken)
		return false;
	if (connection->inspector.awaits_upgrade && !down->ended)
		return settle_upgrade(connection);
	return flow_take(down, UNCHECKED) > 0;
}

static bool step_up(struct connection *connection, enum finding *finding)
{
	struct flow *up = &connection->up;
	struct inspector *inspector = &connection->inspector;
	if (!flow_flush(up))
		return false;
	/* Closing with unread bytes would reset the client, and lose what is on its way there. */
	if (up->broken)
		return flow_read(up, NULL) > 0;
	*finding = inspect(inspector, &connection->inbox, &up->out);
	if (up->out.len) {
		/* The bytes before a finding go out first, and it is then found again. */
		*finding = FINDING_NONE;
		connection->received_before_request = connection->down.total;
		return true;
	}
	if (*finding || inspector->awaits_upgrade)
		return false;
	if (connection->inbox.len == 0)
		buf_free(&connection->inbox);
	if (!inspector->allowance)
		return flow_read(up, &connection->inbox) > 0;
	size_t moved = flow_take(up, inspector->allowance);
	inspector->allowance -= inspector->allowance == UNCHECKED ? 0 : moved;
	return moved > 0;
}

static void act_on(struct connection *connection, enum finding finding)
{
	struct inspector *inspector = &connection->inspector;
	auto_buf struct buf text = { 0 };
	/* The origin still owes an answer, and the new target's would be mistaken for it. */
	if (finding == FINDING_NEW_TARGET &&
	    connection->down.total == connection->received_before_request) {
		buf_free(&connection->inbox);
		connection->up.broken = true;
		shutdown(connection->origin.fd, SHUT_WR);
		connection_set_timer(connection->again, 0);
		return;
	}
	if (finding == FINDING_NEW_TARGET) {
		connection_drop_origin(connection, "");
		connection->phase = PHASE_NEW_TARGET;
		evtimer_del(connection->timer);
		connection_set_timer(connection->again, 0);
		return;
	}
	if (finding == FINDING_WRONG_NAME) {
		connection_send(connection, EGRESS_WRONG_NAME,
				(struct message){ { inspector->port, inspector->claimed_in_tls },
						  inspector->claimed.text });
		buf_printf(&text, "the connection to %s named %s instead", inspector->host.text,
			   inspector->claimed.text);
	} else {
		connection_send(connection, EGRESS_MALFORMED,
				(struct message){ .text = inspector->fault });
		buf_add_text(&text, inspector->fault);
	}
	/* A refusal could be mixed up with the origin's answer once that has a request. */
	if (inspector->proxy_form && connection->up.total == connection->own_bytes_up)
		carry_refusal(connection,
			      finding == FINDING_WRONG_NAME ? SOCKS_NOT_ALLOWED : SOCKS_BAD_COMMAND,
			      text.data);
	else
		connection_end(connection, text.data, false);
}

static bool is_drained(const struct flow *flow)
{
	return flow->ended && flow->out.len == 0 && flow->in_pipe == 0;
}

static bool has_delivered(int fd)
{
	int unsent = 0;
	return ioctl(fd, SIOCOUTQ, &unsent) < 0 || unsent == 0;
}

static void pass_on_ends(struct connection *connection)
{
	struct flow *up = &connection->up, *down = &connection->down;
	bool up_done = is_drained(up), down_done = is_drained(down) || down->broken;
	/* A stream that was cut should look cut, unless a reset would drop bytes on their way. */
	bool cut = (down->cut && down_done && has_delivered(connection->client.fd)) ||
		   (up->cut && up_done && has_delivered(connection->origin.fd));
	/* Once the sandbox is gone, nobody is left to read an answer. */
	if (cut || (up_done &&
		    (down_done || (egress.finishing && has_delivered(connection->origin.fd))))) {
		connection_end(connection, "", cut);
		return;
	}
	if (up_done && egress.finishing)
		connection_set_timer(connection->again, DELIVERY_CHECK_MS);
	struct flow *done = up_done ? up : down_done ? down : NULL;
	if (done && !done->shut) {
		done->shut = true;
		shutdown(done->to->fd, SHUT_WR);
		if (connection->phase == PHASE_OPEN)
			connection_set_timer(connection->timer, HALF_CLOSED_CHECK_MS);
	}
}

void carry_advance(struct connection *connection)
{
	enum finding finding = FINDING_NONE;
	bool moved = true;
	for (int step = 0; moved && !finding && step < STEPS_AT_ONCE; step++) {
		moved = step_down(connection);
		moved |= step_up(connection, &finding);
	}
	if (finding) {
		act_on(connection, finding);
		return;
	}
	/* A busy connection lets the others have their turn. */
	if (moved)
		connection_set_timer(connection->again, 0);
	if (moved && connection->inbox.len)
		return;
	pass_on_ends(connection);
}

/* A side that has closed for good looks like one that has only finished sending, until probed. */
void carry_timer_ended(struct connection *connection)
{
	int fd = connection->up.shut ? connection->client.fd : connection->origin.fd;
	struct tcp_info info = { 0 };
	getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info });
	struct flow *flowing = connection->up.shut ? &connection->down : &connection->up;
	if (info.tcpi_state == TCP_CLOSE || flowing->broken) {
		connection_end(connection, "", false);
		return;
	}
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ HALF_CLOSED_CHECK_MS / 1000 },
		   sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
	connection_set_timer(connection->timer, HALF_CLOSED_CHECK_MS);
}

void say_to_client(struct connection *connection, const void *bytes, size_t len)
{
	buf_add(&connection->down.out, bytes, len);
	connection->own_bytes_down += len;
}

static void say_socks(struct connection *connection, enum socks_reply reply)
{
	say_to_client(connection, (uint8_t[10]){ SOCKS_VERSION, (uint8_t)reply, 0, 1 }, 10);
}

void carry_begin(struct connection *connection)
{
	static const char established[] = "HTTP/1.1 200 Connection established\r\n\r\n";
	if (connection->via == VIA_SOCKS)
		say_socks(connection, SOCKS_OK);
	else if (connection->via == VIA_CONNECT)
		say_to_client(connection, established, strlen(established));
	evtimer_del(connection->timer);
	connection->phase = PHASE_OPEN;
	carry_advance(connection);
}

static const char *http_status(enum socks_reply reply)
{
	switch (reply) {
	case SOCKS_NOT_ALLOWED:
		return "403 Forbidden by cordon";
	case SOCKS_BAD_COMMAND:
		return "400 Bad Request";
	case SOCKS_TIMED_OUT:
		return "504 Gateway Timeout";
	default:
		return "502 Bad Gateway";
	}
}

void carry_refusal(struct connection *connection, enum socks_reply reply, const char *text)
{
	if (connection->via == VIA_TRANSPARENT) {
		connection_end(connection, text, true);
		return;
	}
	connection_drop_origin(connection, text);
	if (connection->via == VIA_SOCKS)
		say_socks(connection, reply);
	else
		buf_printf(&connection->down.out,
			   "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nX-Content-Type-Options: "
			   "nosniff\r\n"
			   "Content-Length: %zu\r\nConnection: close\r\n\r\ncordon: %s\n",
			   http_status(reply), strlen("cordon: \n") + strlen(text), text);
	connection->phase = PHASE_REFUSING;
	connection->up.broken = connection->down.ended = true;
	connection_set_timer(connection->timer, REFUSAL_TIMEOUT_MS);
	carry_advance(connection);
}
