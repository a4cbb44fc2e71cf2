#include "confine/netns.h"

#include <linux/filter.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/text.h"
#include "confine/netlink.h"
#include "confine/peer_nat.h"

enum {
	LOOPBACK_INDEX = 1,
	HEADERS_LEN = 96,
	TCP_FLAGS_AT = 13,
	TCP_SEQUENCE_AT = 4,
	FLAGS_OF_AN_ANSWER = 0x16,
	ACCEPTED = 0x12,
	REFUSED = 0x14
};

#define LOAD(size, at) BPF_STMT(BPF_LD | (size) | BPF_ABS, (uint32_t)(at))
#define MASK(bits) BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits)
#define IF_EQUAL(value, then_skip, else_skip) \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, then_skip, else_skip)
#define KEEP BPF_STMT(BPF_RET | BPF_K, HEADERS_LEN)
#define DROP BPF_STMT(BPF_RET | BPF_K, 0)

#define IN_TRANSPORT(size, at) BPF_STMT(BPF_LD | (size) | BPF_IND, at)

struct filter {
	struct sock_filter steps[32];
	unsigned short len;
};

#define ADD(filter, ...) \
	add_steps(filter, (struct sock_filter[]){ __VA_ARGS__ }, \
		  ARRAY_LEN(((struct sock_filter[]){ __VA_ARGS__ })))

static void add_steps(struct filter *filter, const struct sock_filter *steps, size_t count)
{
	for (size_t i = 0; i < count; i++)
		filter->steps[filter->len++] = steps[i];
}

/*
 * Only an attempt on somewhere else wakes cordon-init. For TCP it sees the answer, not the opening,
 * so that granted connections cannot crowd the queue: a closed port's reset, which has sequence
 * number 0, or an acceptance by the workload's own server.
 */
static struct filter attempts_only(bool v4, bool tcp, bool has_peers)
{
	struct filter filter = { 0 };
	/* An IPv6 packet starts here at its transport header. */
	ADD(&filter, v4 ? (struct sock_filter)BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 0)
			: (struct sock_filter)BPF_STMT(BPF_LDX | BPF_IMM, 0));
	if (tcp)
		ADD(&filter, IN_TRANSPORT(BPF_B, TCP_FLAGS_AT), MASK(FLAGS_OF_AN_ANSWER),
		    IF_EQUAL(REFUSED, 0, 2), IN_TRANSPORT(BPF_W, TCP_SEQUENCE_AT),
		    IF_EQUAL(0, 4, 3), IF_EQUAL(ACCEPTED, 0, 2),
		    LOAD(BPF_B, SKF_NET_OFF + (v4 ? 8 : 7)), IF_EQUAL(OWN_HOP_LIMIT, 0, 1), DROP);
	int target = SKF_NET_OFF + (v4 ? (tcp ? 12 : 16) : (tcp ? 8 : 24));
	/* A peer's closed port is no way out. */
	if (has_peers)
		ADD(&filter, LOAD(BPF_W, target), MASK(MEMBER_ADDRESSES_MASK),
		    IF_EQUAL(MEMBER_ADDRESSES, 0, 1), DROP);
	if (v4)
		ADD(&filter, LOAD(BPF_W, target), MASK(NAME_ADDRESSES_MASK),
		    IF_EQUAL(NAME_ADDRESSES, 2, 0), MASK(0xff000000), IF_EQUAL(0x7f000000, 1, 0),
		    KEEP, DROP);
	else
		ADD(&filter, LOAD(BPF_W, target), IF_EQUAL(0, 0, 2), LOAD(BPF_W, target + 12),
		    IF_EQUAL(1, 1, 0), KEEP, DROP);
	return filter;
}

static int attach_filter(int fd, struct filter filter)
{
	struct sock_fprog program = { filter.len, filter.steps };
	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

static int open_watcher(int family, int protocol)
{
	auto_close int fd = socket(family, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
	if (fd < 0 ||
	    attach_filter(fd, attempts_only(family == AF_INET, protocol == IPPROTO_TCP, false)) <
		    0 ||
	    (family == AF_INET6 &&
	     setsockopt(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, &(int){ 1 }, sizeof(int)) < 0))
		return -1;
	return take_fd(&fd);
}

/* With every address local, an attempt comes back on loopback, is seen, and is refused at once. */
static int watch_family(unsigned char family, int *tcp, int *udp)
{
	if (netlink_add_default_route(LOOPBACK_INDEX, family, true) < 0 ||
	    (*tcp = open_watcher(family, IPPROTO_TCP)) < 0)
		return -1;
	return *udp = open_watcher(family, IPPROTO_UDP);
}

static int set_up_loopback(int sockets[INIT_SOCKET_COUNT], struct error *err)
{
	struct ifreq up = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };
	struct sockaddr_in resolver = { AF_INET, htons(53), { htonl(RESOLVER_ADDRESS) } };
	int dns = sockets[SOCKET_DNS] =
		socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (dns < 0 || ioctl(dns, SIOCSIFFLAGS, &up) < 0 ||
	    bind(dns, (struct sockaddr *)&resolver, sizeof resolver) < 0)
		return fail_errno(err, "cannot start the sandbox's loopback device");

	sockets[SOCKET_TCP6] = sockets[SOCKET_UDP6] = -1;
	if (watch_family(AF_INET, &sockets[SOCKET_TCP4], &sockets[SOCKET_UDP4]) < 0)
		return fail_errno(err, "cannot watch for direct connections");
	/* The kernel lacks IPv6, or has it switched off, so there is nothing to see. */
	if (watch_family(AF_INET6, &sockets[SOCKET_TCP6], &sockets[SOCKET_UDP6]) < 0 &&
	    errno != EOPNOTSUPP && errno != EAFNOSUPPORT && errno != EACCES)
		return fail_errno(err, "cannot watch for direct IPv6 connections");
	return 0;
}

int netns_make(struct netns *netns, struct error *err)
{
	if (unshare(CLONE_NEWNET) < 0)
		return fail_errno(err, "cannot create the sandbox's network namespace");
	/* This sysctl is the new namespace's own. It lets ports like 443 be bound. */
	if (write_control(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0") < 0)
		return fail_errno(err, "cannot open the sandbox's low ports through /proc/sys");
	/* Loopback has no congestion, and the pacing of a default like BBR halves its speed. */
	write_control(AT_FDCWD, "/proc/sys/net/ipv4/tcp_congestion_control", "reno");
	return set_up_loopback(netns->sockets, err);
}

int netns_enter(const struct netns *netns, struct error *err)
{
	auto_close int namespace = ioctl(netns->sockets[SOCKET_DNS], SIOCGSKNS);
	if (namespace < 0 || setns(namespace, CLONE_NEWNET) < 0)
		return fail_errno(err, "cannot enter the sandbox's network namespace");
	return 0;
}

static int join_peers(const struct netns *netns, size_t own, struct error *err)
{
	if (attach_filter(netns->sockets[SOCKET_TCP4], attempts_only(true, true, true)) < 0)
		return fail_errno(err, "cannot watch for direct connections");
	return member_add_address(own, err) < 0 ? -1 : member_add_nat(own, err);
}

int netns_settle(const struct netns *netns, const generated_list *files, struct error *err)
{
	vec_each(file, files) {
		if (text_equal(file->path, "/etc/hostname") &&
		    sethostname(file->content, strcspn(file->content, "\n")) < 0)
			return fail_errno(err, "cannot set the sandbox's host name");
		if (text_equal(file->path, MEMBER_FILE) &&
		    join_peers(netns, strtoul(file->content, NULL, 10), err) < 0)
			return -1;
	}
	return 0;
}
