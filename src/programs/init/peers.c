#include "programs/init/peers.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/text.h"
#include "base/units.h"
#include "programs/init/gvisor_nat.h"
#include "programs/init/mirrors.h"
#include "programs/init/open_ports.h"

/* No event tells of a new listener. The wait between two looks grows while nothing changes. */
enum {
	SHORTEST_SCAN_MS = 10,
	LONGEST_SCAN_MS = 250
};

static struct {
	struct channel *channel; /* NULL without peers */
	size_t own;
	int epoll, timer, mirrors;
	int64_t scan_ms;
	struct port_set ports;
} peers;

/* An event names a descriptor, and for a dial its stream. */
static int watch(int fd, uint32_t events, uint32_t stream)
{
	return epoll_ctl(
		peers.epoll, EPOLL_CTL_ADD, fd,
		&(struct epoll_event){ events, { .u64 = (uint64_t)stream << 32 | (uint32_t)fd } });
}

static void update_mirrors(size_t member, const struct port_set *ports)
{
	if (mirrors_update(member, ports) == 0)
		return;
	say("cannot change gVisor's NAT, by which peers are reached: %s", strerror(errno));
	_exit(EXIT_REFUSED);
}

static void scan(uint64_t askers)
{
	auto_buf struct buf text = { 0 };
	struct port_set ports = { 0 };
	struct ip own = ip_from_number(member_address(peers.own));
	bool has_changed = find_open_ports(&own, &ports) && !ports_equal(&ports, &peers.ports);
	if (has_changed) {
		peers.ports = ports;
		update_mirrors(peers.own, &ports);
	}
	peers.scan_ms = has_changed ? SHORTEST_SCAN_MS
				    : MIN(peers.scan_ms + peers.scan_ms / 4, LONGEST_SCAN_MS);
	timerfd_settime(peers.timer, 0,
			&(struct itimerspec){ .it_value = timespec_of(peers.scan_ms) }, NULL);
	ports_format(&peers.ports, &text);
	if (has_changed || askers)
		channel_post_message(
			peers.channel, MESSAGE_PORTS, 0,
			(struct message){ { askers, peers.ports.has_more }, buf_text(&text) }, -1);
}

int peers_join(struct channel *channel, size_t own)
{
	peers.channel = channel;
	peers.own = own;
	peers.scan_ms = SHORTEST_SCAN_MS;
	peers.epoll = epoll_create1(EPOLL_CLOEXEC);
	peers.timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	peers.mirrors = mirrors_start(own);
	if (watch(peers.timer, EPOLLIN, 0) < 0 || watch(peers.mirrors, EPOLLIN, 0) < 0)
		return -1;
	/* If it cannot be done now that the capabilities are gone, nothing is to start. */
	update_mirrors(own, &peers.ports);
	scan(0);
	return peers.epoll;
}

static void answer_dial(uint32_t stream, int fd)
{
	channel_post_message(peers.channel, MESSAGE_DIALLED, stream, (struct message){ { true } },
			     fd);
}

/* From the caller's address to the sandbox's own, so a server can tell it from a local client. */
static void begin_dial(uint32_t stream, uint16_t port, size_t caller)
{
	union socket_address from, to;
	struct ip source = ip_from_number(member_address(caller));
	struct ip target = ip_from_number(member_address(peers.own));
	socklen_t len = ip_to_socket_address(&source, 0, &from);
	ip_to_socket_address(&target, port, &to);
	auto_close int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ 1 }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	/* A server with a full backlog answers late, and nothing else is to wait for that. */
	if (bind(fd, &from.any, len) < 0 ||
	    (connect(fd, &to.any, len) < 0 && errno != EINPROGRESS) ||
	    watch(fd, EPOLLOUT, stream) < 0)
		answer_dial(stream, -1);
	else
		take_fd(&fd);
}

static void end_dial(uint32_t stream, int fd)
{
	int failure = 0;
	epoll_ctl(peers.epoll, EPOLL_CTL_DEL, fd, NULL);
	getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof failure });
	if (failure)
		close_fd(&fd);
	answer_dial(stream, fd);
}

void peers_serve(void)
{
	struct epoll_event events[32];
	int count = epoll_wait(peers.epoll, events, ARRAY_LEN(events), 0);
	for (int i = 0; i < count; i++) {
		int fd = (int)(events[i].data.u64 & UINT32_MAX);
		if (fd == peers.timer)
			scan(0);
		else if (fd == peers.mirrors)
			mirrors_accept(peers.channel);
		else
			end_dial((uint32_t)(events[i].data.u64 >> 32), fd);
	}
}

bool peers_obey(const struct frame *frame, const struct message *message)
{
	struct port_set ports;
	if (!peers.channel)
		return false;
	if (frame->type == MESSAGE_MIRROR && ports_parse(message->text, &ports))
		update_mirrors(message->number[0], &ports);
	else if (frame->type == MESSAGE_SCAN)
		scan(1ULL << message->number[0]);
	else if (frame->type == MESSAGE_DIAL_FROM)
		begin_dial(frame->stream, (uint16_t)message->number[0], message->number[1]);
	else
		return false;
	return true;
}

void peers_refresh(void)
{
	if (peers.channel && gvisor_nat_is_open())
		scan(0);
}

bool is_own_address(const struct ip *address)
{
	return peers.channel && member_at_address(address) == (int)peers.own;
}
