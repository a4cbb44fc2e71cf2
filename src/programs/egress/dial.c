/* From the supervisor's answer to an open connection, directly or through a parent proxy. */
#include <event2/dns.h>
#include <poll.h>

#include "base/text.h"
#include "base/units.h"
#include "programs/egress/connection.h"

enum {
	TIMEOUT_MS = 15000,
	TIMEOUT_BEFORE_NEXT_MS = 2000,
	PARENT_REPLY_LIMIT = 16384
};

/* An answer that also covers later connections to its target. They are already on record. */
static struct {
	struct host host;
	uint16_t port;
	enum via via;
	uint32_t type;
	struct message message;
	struct buf text;
	int64_t given_at;
	int left;
	uint64_t serial;
} lease;

static void give_up(struct connection *connection, enum socks_reply reply, const char *cause)
{
	auto_buf struct buf text = { 0 };
	buf_printf(&text, "cannot reach %s%s: %s",
		   authority_format(&connection->inspector.host, connection->inspector.port).text,
		   connection->via_parent ? " through the parent proxy" : "", cause);
	carry_refusal(connection, reply, text.data);
}

static enum socks_reply reply_for(int error)
{
	switch (error) {
	case ECONNREFUSED:
		return SOCKS_REFUSED;
	case ETIMEDOUT:
		return SOCKS_TIMED_OUT;
	case ENETUNREACH:
		return SOCKS_NO_NETWORK;
	case EHOSTUNREACH:
		return SOCKS_NO_HOST;
	default:
		return SOCKS_FAILED;
	}
}

static void use_origin(struct connection *connection);

static void dial_next(struct connection *connection)
{
	if (connection->origin.fd >= 0) {
		event_free(connection->origin.event);
		close_fd(&connection->origin.fd);
	}
	while (connection->addresses_tried < connection->address_count) {
		union socket_address where;
		socklen_t len = ip_to_socket_address(
			&connection->addresses[connection->addresses_tried++],
			connection->via_parent ? egress.parent_port : connection->inspector.port,
			&where);
		auto_close int fd =
			socket(where.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
		int error = fd < 0 || (connect(fd, &where.any, len) < 0 && errno != EINPROGRESS)
				    ? errno
			    : socket_met_itself(fd) ? ECONNREFUSED
						    : 0;
		if (error) {
			connection->dial_error =
				connection->dial_error ? connection->dial_error : error;
			continue;
		}
		bool is_last = connection->addresses_tried == connection->address_count;
		connection->phase = PHASE_DIALLING;
		connection_attach(connection, &connection->origin, take_fd(&fd));
		/* A server on this host has accepted by now. */
		connection->origin.writable = ready_now(connection->origin.fd, POLLOUT);
		if (connection->origin.writable)
			use_origin(connection);
		else
			connection_set_timer(connection->timer,
					     is_last ? TIMEOUT_MS : TIMEOUT_BEFORE_NEXT_MS);
		return;
	}
	/* The parent's refusal says nothing about the target, and must not look as if it did. */
	give_up(connection,
		connection->via_parent ? SOCKS_FAILED : reply_for(connection->dial_error),
		strerror(connection->dial_error));
}

static void on_resolved(int status, struct evutil_addrinfo *answers, void *argument)
{
	struct connection *connection = argument;
	auto_buf struct buf text = { 0 };
	connection->address_count = 0;
	/* IPv4 first: where IPv6 is broken, it tends to time out and not to fail. */
	for (int family = AF_INET; family; family = family == AF_INET ? AF_INET6 : 0) {
		for (const struct evutil_addrinfo *answer = answers; answer;
		     answer = answer->ai_next) {
			if (answer->ai_family != family ||
			    connection->address_count == EGRESS_MAX_ADDRESSES)
				continue;
			struct ip ip = connection->addresses[connection->address_count++] =
				ip_from_socket_address(answer->ai_addr);
			buf_printf(&text, "%s%s", text.len ? " " : "", host_from_ip(&ip).text);
		}
	}
	if (answers)
		evutil_freeaddrinfo(answers);
	if (connection->address_count == 0) {
		give_up(connection, SOCKS_NO_HOST, "the name does not resolve");
	} else if (connection->via_parent) {
		dial_next(connection);
	} else {
		connection->phase = PHASE_ASKING;
		connection_send(connection, EGRESS_RESOLVED, (struct message){ .text = text.data });
	}
}

static void resolve(struct connection *connection, const struct host *host)
{
	struct evutil_addrinfo hints = { .ai_family = AF_UNSPEC,
					 .ai_socktype = SOCK_STREAM,
					 .ai_protocol = IPPROTO_TCP };
	connection->phase = PHASE_RESOLVING;
	evdns_getaddrinfo(egress.resolver, host->text, NULL, &hints, on_resolved, connection);
}

static void start_dialling(struct connection *connection)
{
	connection->addresses_tried = 0;
	connection->dial_error = 0;
	if (!connection->via_parent) {
		dial_next(connection);
	} else if (egress.parent.is_address) {
		connection->addresses[0] = egress.parent.address;
		connection->address_count = 1;
		dial_next(connection);
	} else {
		resolve(connection, &egress.parent);
	}
}

void dial_obey(struct connection *connection, uint32_t type, const struct message *message)
{
	connection->on_record = type != EGRESS_DENY;
	connection->via_parent = type == EGRESS_CHAIN;
	if (type == EGRESS_DENY) {
		carry_refusal(connection, message->number[0] ? SOCKS_REFUSED : SOCKS_NOT_ALLOWED,
			      message->text);
		return;
	}
	if (type == EGRESS_RESOLVE) {
		resolve(connection, &connection->inspector.host);
		return;
	}
	if (message->number[3]) {
		buf_truncate(&lease.text, 0);
		buf_add_text(&lease.text, message->text);
		lease = (__typeof__(lease)){ connection->inspector.host,
					     connection->inspector.port,
					     connection->via,
					     type,
					     { { message->number[0], 0, message->number[2] },
					       lease.text.data },
					     lease.text,
					     connection->asked_at,
					     EGRESS_LEASE_COUNT,
					     message->number[3] };
	}
	auto_free char *copy = must_have(strdup(message->text));
	connection->address_count = 0;
	for (char *rest = copy; rest && connection->address_count < EGRESS_MAX_ADDRESSES;)
		connection->address_count += ip_parse(
			strsep(&rest, " "), &connection->addresses[connection->address_count]);
	host_parse_text(message->text, &connection->parent_target);
	connection->inspector.raw = message->number[0];
	connection_set_lifetime(connection, message->number[2]);
	connection->phase = PHASE_DELAYED;
	if (message->number[1])
		connection_set_timer(connection->timer, message->number[1]);
	else
		start_dialling(connection);
}

/* Returns whether the lease covers this target, and was acted on. */
static bool dial_by_lease(struct connection *connection)
{
	struct message message = lease.message;
	uint64_t age = (uint64_t)(connection->asked_at - lease.given_at);
	if (lease.left == 0 || age >= EGRESS_LEASE_MS ||
	    (message.number[2] && message.number[2] <= age) || lease.via != connection->via ||
	    lease.port != connection->inspector.port ||
	    !text_equal(lease.host.text, connection->inspector.host.text))
		return false;
	lease.left--;
	message.number[2] -= message.number[2] ? age : 0;
	connection_send(connection, EGRESS_REPEATED, (struct message){ { lease.serial } });
	dial_obey(connection, lease.type, &message);
	return true;
}

void dial_ask(struct connection *connection, struct host host, uint16_t port)
{
	bool proxy_form = connection->via == VIA_HTTP;
	connection->inspector =
		(struct inspector){ .host = host,
				    .port = port,
				    .proxy_form = proxy_form,
				    .stage = proxy_form ? STAGE_HEAD : STAGE_SNIFF };
	connection->phase = PHASE_ASKING;
	evtimer_del(connection->timer);
	connection->asked_at = steady_clock_ms();
	if (!dial_by_lease(connection))
		connection_send(connection, EGRESS_ASK,
				(struct message){ { port, connection->via }, host.text });
}

/* Reads no further than the reply's end: what follows is the origin's. */
static void read_parent_reply(struct connection *connection)
{
	char reply[PARENT_REPLY_LIMIT + 1] = "";
	flow_flush(&connection->up);
	ssize_t got = recv(connection->origin.fd, reply, PARENT_REPLY_LIMIT, MSG_PEEK);
	if (got < 0 && errno == EAGAIN)
		return;

	const char *end = strstr(reply, "\r\n\r\n");
	long status = text_starts(reply, "HTTP/1.") && got > 12 ? strtol(reply + 9, NULL, 10) : 0;
	if (!end && got > 0 && got < PARENT_REPLY_LIMIT && (status == 0 || status / 100 == 2))
		return;
	if (end && status / 100 == 2 &&
	    recv(connection->origin.fd, reply, (size_t)(end + 4 - reply), 0) > 0) {
		carry_begin(connection);
		return;
	}
	/* The parent's own words stay out, since some proxies repeat the credentials in them. */
	auto_buf struct buf cause = { 0 };
	buf_printf(&cause, status ? "it answered with status %ld" : "it gave no valid answer",
		   status);
	give_up(connection, status == 504 ? SOCKS_TIMED_OUT : SOCKS_FAILED, cause.data);
}

static void ask_parent_for_tunnel(struct connection *connection)
{
	struct buf *out = &connection->up.out;
	struct authority_text target =
		authority_format(&connection->parent_target, connection->inspector.port);
	buf_printf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target.text, target.text);
	if (egress.parent_credentials)
		buf_printf(out, "Proxy-Authorization: Basic %s\r\n", egress.parent_credentials);
	buf_add_text(out, "\r\n");
	connection->own_bytes_up = out->len;
	connection->phase = PHASE_PARENT_REPLY;
	connection_set_timer(connection->timer, 2 * (uint64_t)TIMEOUT_MS);
	read_parent_reply(connection);
}

static void use_origin(struct connection *connection)
{
	/* Many parents tunnel only to port 443, so plain requests go as they are, where that is
	 * safe. */
	connection->inspector.to_parent =
		connection->via_parent && connection->via == VIA_HTTP &&
		!egress.parent_credentials &&
		text_equal(connection->parent_target.text, connection->inspector.host.text);
	if (connection->via_parent && !connection->inspector.to_parent)
		ask_parent_for_tunnel(connection);
	else
		carry_begin(connection);
}

void dial_advance(struct connection *connection)
{
	int error = 0;
	if (connection->phase == PHASE_PARENT_REPLY) {
		read_parent_reply(connection);
		return;
	}
	if (!connection->origin.writable)
		return;
	getsockopt(connection->origin.fd, SOL_SOCKET, SO_ERROR, &error,
		   &(socklen_t){ sizeof error });
	/* With these two, the target did accept, and may have said something before it hung up. */
	if (error && error != ECONNRESET && error != EPIPE) {
		connection->dial_error = error;
		dial_next(connection);
		return;
	}
	use_origin(connection);
}

/* One that is still asking, or resolving for itself, meets the supervisor's new answer. */
void dial_cut(const char *host, uint16_t port)
{
	lease.left = 0;
	for (size_t id = 0; id < egress.capacity; id++) {
		struct connection *connection = egress.connections[id];
		if (connection && connection->inspector.port == port &&
		    text_equal(connection->inspector.host.text, host) &&
		    connection->phase >= (connection->via_parent ? PHASE_RESOLVING : PHASE_DELAYED))
			connection_set_lifetime(connection, 1);
	}
}

void dial_timer_ended(struct connection *connection)
{
	if (connection->phase == PHASE_DELAYED) {
		start_dialling(connection);
	} else if (connection->phase == PHASE_DIALLING) {
		connection->dial_error = ETIMEDOUT;
		dial_next(connection);
	} else {
		give_up(connection, SOCKS_TIMED_OUT, "it did not answer");
	}
}
