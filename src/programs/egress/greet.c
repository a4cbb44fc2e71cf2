/* Reads what a client of the proxy asks for, in SOCKS or HTTP. */
#include "programs/egress/connection.h"

static void refuse_malformed(struct connection *connection, enum socks_reply reply,
			     const char *fault)
{
	connection_send(connection, EGRESS_MALFORMED, (struct message){ .text = fault });
	carry_refusal(connection, reply, fault);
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
		dial_ask(connection, host, port);
	}
	if (state == PARSE_BAD)
		refuse_malformed(connection, fault,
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
		dial_ask(connection, head.target, head.port);
	} else if (state != PARSE_MORE) {
		refuse_malformed(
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
