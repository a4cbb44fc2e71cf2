/* The proxy's own talk with a client: what it wants, and the answer. */
#include "base/text.h"
#include "base/units.h"
#include "programs/egress/connection.h"

enum {
	REFUSAL_TIMEOUT_MS = 2000
};

static void say_to_client(struct connection *connection, const void *bytes, size_t len)
{
	buf_add(&connection->down.out, bytes, len);
	connection->own_bytes_down += len;
}

static void say_socks(struct connection *connection, enum socks_reply reply)
{
	say_to_client(connection, (uint8_t[10]){ SOCKS_VERSION, (uint8_t)reply, 0, 1 }, 10);
}

void greet_ask(struct connection *connection, struct host host, uint16_t port)
{
	bool proxy_form = connection->via == VIA_HTTP;
	connection->inspector =
		(struct inspector){ host, port, .proxy_form = proxy_form,
				    .stage = proxy_form ? STAGE_HEAD : STAGE_SNIFF };
	connection->phase = PHASE_ASKING;
	evtimer_del(connection->timer);
	connection->asked_at = steady_clock_ms();
	if (!dial_as_before(connection))
		connection_send(connection, EGRESS_ASK,
				(struct message){ { port, connection->via }, host.text });
}

void greet_confirm(struct connection *connection)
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

void greet_refuse(struct connection *connection, enum socks_reply reply, const char *text)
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

void greet_refuse_malformed(struct connection *connection, enum socks_reply reply,
			    const char *fault)
{
	connection_send(connection, EGRESS_MALFORMED, (struct message){ .text = fault });
	greet_refuse(connection, reply, fault);
}

static void consume(struct connection *connection, struct slice rest)
{
	buf_drop_front(&connection->inbox, connection->inbox.len - rest.len);
}

/* Both return PARSE_MORE only while the connection is still in its greeting. */

static enum parse greet_socks(struct connection *connection)
{
	struct slice in = slice_of(&connection->inbox);
	enum socks_reply fault = SOCKS_FAILED;
	enum parse state = PARSE_DONE;
	struct host host;
	uint16_t port;
	connection->via = VIA_SOCKS;
	if (connection->phase == PHASE_GREETING &&
	    (state = socks_take_greeting(&in)) != PARSE_MORE) {
		say_to_client(connection,
			      (uint8_t[]){ SOCKS_VERSION, state == PARSE_DONE ? 0 : 0xff }, 2);
		flow_flush(&connection->down);
		consume(connection, in);
		in = slice_of(&connection->inbox);
		connection->phase = PHASE_SOCKS_REQUEST;
	}
	if (state == PARSE_DONE &&
	    (state = socks_take_request(&in, &host, &port, &fault)) == PARSE_DONE) {
		consume(connection, in);
		greet_ask(connection, host, port);
	}
	if (state == PARSE_BAD)
		greet_refuse_malformed(
			connection, fault,
			"the SOCKS request is not a CONNECT to a valid host and port");
	return state;
}

static enum parse greet_http(struct connection *connection)
{
	struct request_head head;
	enum parse state = http_parse_head(slice_of(&connection->inbox), &head);
	if (state == PARSE_DONE && (head.is_connect || head.is_absolute)) {
		/* A plain request stays in the inbox, to be checked like those after it. */
		connection->via = head.is_connect ? VIA_CONNECT : VIA_HTTP;
		buf_drop_front(&connection->inbox, head.is_connect ? head.len : 0);
		greet_ask(connection, head.target, head.port);
	} else if (state != PARSE_MORE) {
		greet_refuse_malformed(
			connection, SOCKS_BAD_COMMAND,
			head.fault ? head.fault
				   : "this is a proxy, so a request must name its target's host");
	}
	return state;
}

void greet_advance(struct connection *connection)
{
	while (flow_read(&connection->up, &connection->inbox)) {
		bool is_socks =
			connection->via == VIA_SOCKS || connection->inbox.data[0] == SOCKS_VERSION;
		if ((is_socks ? greet_socks(connection) : greet_http(connection)) != PARSE_MORE)
			return;
	}
	if (connection->up.ended)
		connection_end(connection, "", false);
}
