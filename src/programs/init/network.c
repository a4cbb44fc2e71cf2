#include "programs/init/network.h"

#include <fcntl.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/services.h"
#include "programs/init/dns.h"
#include "programs/init/listeners.h"
#include "programs/init/peers.h"

enum {
	PENDING_LOOKUPS = 4096,
	SAME_LOOKUP_MS = 1000,
	DIAL_TIMEOUT_US = 200000
};

struct lookup {
	uint32_t number;
	struct dns_query query;
	struct sockaddr_in client;
};

static struct {
	struct channel *channel;
	int epoll;
	struct listener sockets[INIT_SOCKET_COUNT], direct[2], proxy, peers; /* with no owner */
	struct lookup *pending[PENDING_LOOKUPS];
	uint32_t lookups, losses[INIT_SOCKET_COUNT];
	uint32_t refreshed; /* the look-ups up to this one came before the last scan of ports */
	struct dns_query last_query;
	int64_t last_query_at;
} network;

struct direct_watcher direct_watcher = { { -1, -1 } };

static int watch(struct listener *listener)
{
	return epoll_ctl(network.epoll, EPOLL_CTL_ADD, listener->fd,
			 &(struct epoll_event){ EPOLLIN, { .ptr = listener } });
}

int network_start(struct channel *channel)
{
	uint32_t loopback = htonl(INADDR_LOOPBACK);
	struct ip address = ip_from_v4(&loopback);
	network.channel = channel;
	network.epoll = epoll_create1(EPOLL_CLOEXEC);
	for (int i = 0; i < INIT_SOCKET_COUNT; i++) {
		int fd = network.sockets[i].fd = FIRST_INIT_SOCKET + i;
		/* Where there is no IPv6, /dev/null holds the place, and epoll refuses it. */
		if (fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 ||
		    (watch(&network.sockets[i]) < 0 && errno != EPERM))
			return -1;
	}
	for (size_t i = 0; i < ARRAY_LEN(network.direct); i++)
		if ((network.direct[i].fd = direct_watcher.fds[i]) >= 0 &&
		    watch(&network.direct[i]) < 0)
			return -1;
	network.proxy.fd = listen_at(&address, PROXY_PORT);
	/* A proxy's client speaks first. Where its handshake and its request each complete the
	 * connection, on two CPUs at once, Linux can find neither socket and reset it. */
	setsockopt(network.proxy.fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){ 1 }, sizeof(int));
	return watch(&network.proxy) < 0 ? -1 : network.epoll;
}

static void reply(const struct lookup *lookup, const struct ip *address)
{
	auto_buf struct buf packet = { 0 };
	dns_add_reply(&lookup->query, address, &packet);
	sendto(network.sockets[SOCKET_DNS].fd, packet.data, packet.len, 0,
	       (const struct sockaddr *)&lookup->client, sizeof lookup->client);
}

static void read_query(int fd)
{
	uint8_t packet[DNS_MAX_QUERY];
	struct lookup lookup;
	socklen_t client_len = sizeof lookup.client;
	ssize_t got = recvfrom(fd, packet, sizeof packet, 0, (struct sockaddr *)&lookup.client,
			       &client_len);
	if (got < 0 || !dns_parse_query((struct slice){ packet, (size_t)got }, &lookup.query))
		return;
	/* Programs do reverse look-ups of any address; that is no attempt to get out. */
	if (text_ends(lookup.query.name, ".in-addr.arpa") ||
	    text_ends(lookup.query.name, ".ip6.arpa")) {
		reply(&lookup, NULL);
		return;
	}
	/* One look-up asks for both kinds of address, and should count once. */
	int64_t now = steady_clock_ms();
	bool is_second_half = now - network.last_query_at < SAME_LOOKUP_MS &&
			      lookup.query.type != network.last_query.type &&
			      text_equal(lookup.query.name, network.last_query.name);
	network.last_query = lookup.query;
	network.last_query_at = is_second_half ? 0 : now;

	lookup.number = ++network.lookups;
	struct lookup **slot = &network.pending[lookup.number % PENDING_LOOKUPS];
	*slot = must_have(realloc(*slot, sizeof lookup));
	**slot = lookup;
	channel_post_message(network.channel, MESSAGE_LOOKUP, lookup.number,
			     (struct message){ { is_second_half }, lookup.query.name }, -1);
}

/* peer is the address of the member with that name, or 0. */
static void answer_lookup(uint32_t number, bool granted, uint32_t peer)
{
	struct lookup **slot = &network.pending[number % PENDING_LOOKUPS];
	struct host name;
	if (!*slot || (*slot)->number != number)
		return;
	const struct stand_in_host *stand_in =
		granted && host_parse_text((*slot)->query.name, &name) ? stand_in_named(&name)
								       : NULL;
	struct ip address = ip_from_number(peer);
	if (peer && number > network.refreshed) {
		network.refreshed = network.lookups;
		peers_refresh();
	}
	reply(*slot, peer ? &address : stand_in ? &stand_in->address : NULL);
	free(*slot);
	*slot = NULL;
}

static void report(struct direct_attempt attempt)
{
	const struct stand_in_host *stand_in = stand_in_at(&attempt.address);
	struct host host = stand_in ? stand_in->host : host_from_ip(&attempt.address);
	bool is_plain_loopback =
		ip_is_v4(&attempt.address) && !stand_in && attempt.address.bytes[12] == 127;
	if (attempt.unnamed)
		channel_post_message(network.channel, MESSAGE_ATTEMPTS_LOST, 0,
				     (struct message){ { attempt.unnamed } }, -1);
	else if (!is_plain_loopback && !is_own_address(&attempt.address))
		channel_post_message(
			network.channel, MESSAGE_ATTEMPT, 0,
			(struct message){ { attempt.port, attempt.is_udp }, host.text }, -1);
}

/* Some came too fast to be read. */
static void report_losses(enum init_socket kind)
{
	uint32_t figures[SK_MEMINFO_VARS] = { 0 };
	getsockopt(network.sockets[kind].fd, SOL_SOCKET, SO_MEMINFO, figures,
		   &(socklen_t){ sizeof figures });
	uint32_t lost = figures[SK_MEMINFO_DROPS] - network.losses[kind];
	network.losses[kind] += lost;
	if (lost)
		report((struct direct_attempt){ .unnamed = lost });
}

static void read_attempt(enum init_socket kind)
{
	uint8_t packet[128];
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
	} control = { 0 };
	union socket_address sender = { 0 };
	struct msghdr message = { .msg_name = &sender,
				  .msg_namelen = sizeof sender,
				  .msg_iov = &(struct iovec){ packet, sizeof packet },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof control };
	ssize_t got = recvmsg(network.sockets[kind].fd, &message, 0);
	bool v4 = kind == SOCKET_TCP4 || kind == SOCKET_UDP4,
	     udp = kind == SOCKET_UDP4 || kind == SOCKET_UDP6;
	struct slice transport = { packet, got > 0 ? (size_t)got : 0 };
	struct ip address;
	uint16_t port;
	if (got <= 0 ||
	    !slice_skip(&transport, (v4 ? 4U * (packet[0] & 0xf) : 0) + (udp ? 2 : 0)) ||
	    !slice_take_u16(&transport, &port))
		return;
	/* A TCP packet here is the answer, and so comes from the target. */
	if (!udp)
		address = ip_from_socket_address(&sender.any);
	else if (v4)
		address = ip_from_v4(packet + 16);
	else
		memcpy(address.bytes, control.bytes + CMSG_LEN(0), sizeof address.bytes);
	report((struct direct_attempt){ address, port, udp });
}

static bool take_direct_attempt(void)
{
	struct direct_attempt attempt = { 0 };
	if (!direct_watcher.take || !direct_watcher.take(&attempt))
		return false;
	if (!attempt.is_none)
		report(attempt);
	return true;
}

bool network_serve(void)
{
	struct epoll_event events[32];
	int count = epoll_wait(network.epoll, events, ARRAY_LEN(events), 0);
	for (int i = 0; i < count; i++) {
		struct listener *ready = events[i].data.ptr;
		if (ready->owner) {
			int fd = accept4(ready->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
			if (fd >= 0)
				channel_post_message(network.channel, MESSAGE_CONNECTION, 0,
						     (struct message){ { ready->port },
								       ready->owner->host.text },
						     fd);
		} else if (ready == &network.proxy) {
			/* After its first use, cordon-egress accepts on it directly. */
			epoll_ctl(network.epoll, EPOLL_CTL_DEL, ready->fd, NULL);
			channel_post_message(network.channel, MESSAGE_PROXY, 0,
					     (struct message){ 0 }, take_fd(&ready->fd));
		} else if (ready == &network.peers) {
			peers_serve();
		} else if (ready == &network.sockets[SOCKET_DNS]) {
			read_query(ready->fd);
		} else if (ready == &network.direct[0] || ready == &network.direct[1]) {
			take_direct_attempt();
		} else {
			read_attempt((enum init_socket)(ready - network.sockets));
			report_losses((enum init_socket)(ready - network.sockets));
		}
	}
	/* What is only counted makes no descriptor readable. */
	return count > 0 || take_direct_attempt();
}

static int dial_inside(uint16_t port)
{
	static const char *const loopbacks[] = { "127.0.0.1", "::1" };
	array_each(text, loopbacks) {
		struct ip address;
		union socket_address where;
		ip_parse(*text, &address);
		socklen_t len = ip_to_socket_address(&address, port, &where);
		auto_close int fd = socket(where.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
		setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ 0, DIAL_TIMEOUT_US },
			   sizeof(struct timeval));
		if (connect(fd, &where.any, len) == 0 && !socket_met_itself(fd))
			return take_fd(&fd);
	}
	return -1;
}

int network_ask_model(void)
{
	auto_buf struct buf request = { 0 }, reply = { 0 };
	auto_close int model = dial_inside(MODEL_PORT);
	/* dial_inside has left a short one. */
	if (model >= 0 &&
	    setsockopt(model, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ 0 },
		       sizeof(struct timeval)) == 0 &&
	    read_all(STDIN_FILENO, GIB, &request) == 0 &&
	    write_all(model, request.data, request.len) == 0 && read_all(model, MIB, &reply) == 0 &&
	    write_all(STDOUT_FILENO, reply.data, reply.len) == 0)
		return 0;
	say("cannot call the model: %s", strerror(errno));
	return EXIT_REFUSED;
}

bool network_obey(const struct frame *frame, const struct message *message)
{
	struct host host;
	if (frame->type == MESSAGE_LISTEN && host_parse_text(message->text, &host))
		listeners_open(network.epoll, &host, (uint16_t)message->number[0],
			       (uint16_t)message->number[1]);
	else if (frame->type == MESSAGE_ANSWER)
		answer_lookup(frame->stream, message->number[0], (uint32_t)message->number[1]);
	else if (frame->type == MESSAGE_DIAL)
		channel_post_message(network.channel, MESSAGE_DIALLED, frame->stream,
				     (struct message){ 0 },
				     dial_inside((uint16_t)message->number[0]));
	else if (frame->type == MESSAGE_JOIN)
		return (network.peers.fd = peers_join(network.channel, message->number[0])) >= 0 &&
		       watch(&network.peers) == 0;
	else
		return peers_obey(frame, message);
	return true;
}
