/*
 * gVisor has no socket filters, so its default route leads to a TUN device that ends here. Each
 * packet on it is a direct attempt, and is answered with "port unreachable".
 */
#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>

#include <linux/if_tun.h>

#include "base/file.h"
#include "confine/netlink.h"
#include "programs/init/direct.h"
#include "wire/message.h"

/* The dummy address of RFC 7600, and one of RFC 6666's for discarding. */
static const uint8_t own_v4[4] = { 192, 0, 0, 8 }, own_v6[16] = { 1, [15] = 1 };

enum {
	V4_HEADER = 20,
	V6_HEADER = 40,
	FRAGMENT_HEADER = 8,
	ICMP_HEADER = 8,
	QUOTED = 128,
	HOP_LIMIT = 64
};

static int device = -1;

static void put_u16(uint8_t *at, size_t value)
{
	at[0] = (uint8_t)(value >> 8);
	at[1] = (uint8_t)value;
}

static void put_checksum(uint8_t *at, const uint8_t *bytes, size_t len, uint32_t sum)
{
	for (size_t i = 0; i < len; i++)
		sum += (uint32_t)bytes[i] << (i % 2 ? 0 : 8);
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	put_u16(at, ~sum);
}

static void refuse(const uint8_t *packet, size_t len, bool v4)
{
	uint8_t reply[V6_HEADER + ICMP_HEADER + QUOTED] = { 0 };
	size_t header = v4 ? V4_HEADER : V6_HEADER, body = ICMP_HEADER + len;
	size_t source = v4 ? 12 : 8, size = v4 ? sizeof own_v4 : sizeof own_v6;
	uint8_t *icmp = reply + header;
	memcpy(reply + source, packet + source + size, size);
	memcpy(reply + source + size, packet + source, size);
	memcpy(icmp + ICMP_HEADER, packet, len);
	if (v4) {
		reply[0] = 0x45;
		put_u16(reply + 2, header + body);
		put_u16(reply + 8, HOP_LIMIT << 8 | IPPROTO_ICMP);
		put_checksum(reply + 10, reply, header, 0);
		put_u16(icmp, 0x0303);
		put_checksum(icmp + 2, icmp, body, 0);
	} else {
		reply[0] = 0x60;
		put_u16(reply + 4, body);
		put_u16(reply + 6, IPPROTO_ICMPV6 << 8 | HOP_LIMIT);
		put_u16(icmp, 0x0104);
		put_checksum(icmp + 2, reply + source, 2 * size + body,
			     (uint32_t)body + IPPROTO_ICMPV6);
	}
	write_all(device, reply, header + body);
}

/* gVisor has written the packet, since the workload has no raw socket. */
static bool take(struct direct_attempt *attempt)
{
	static uint8_t packet[UINT16_MAX];
	ssize_t got = read(device, packet, sizeof packet);
	if (got < V4_HEADER)
		return false;
	bool v4 = packet[0] >> 4 == 4;
	size_t header = v4 ? 4U * (packet[0] & 0xf) : V6_HEADER;
	unsigned protocol = packet[v4 ? 9 : 6], offset = v4 ? (packet[6] & 0x1f) | packet[7] : 0;
	if (!v4 && protocol == IPPROTO_FRAGMENT) {
		protocol = packet[header];
		offset = packet[header + 2] | (packet[header + 3] & 0xf8);
		header += FRAGMENT_HEADER;
	}
	struct slice rest = { packet, (size_t)got };
	attempt->is_none = offset || (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) ||
			   !slice_skip(&rest, header + 2) || !slice_take_u16(&rest, &attempt->port);
	if (attempt->is_none)
		return true;
	attempt->is_udp = protocol == IPPROTO_UDP;
	if (v4)
		attempt->address = ip_from_v4(packet + 16);
	else
		memcpy(attempt->address.bytes, packet + 24, sizeof attempt->address.bytes);
	refuse(packet, MIN((size_t)got, QUOTED), v4);
	return true;
}

int sink_open(struct direct_watcher *watcher, struct error *err)
{
	struct ifreq request = { .ifr_name = SINK_DEVICE, .ifr_flags = IFF_TUN | IFF_NO_PI };
	device = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	unsigned index = device < 0 || ioctl(device, TUNSETIFF, &request) < 0
				 ? 0
				 : if_nametoindex(SINK_DEVICE);
	if (!index || netlink_add_address(index, (struct slice){ own_v4, 4 }, 32) < 0 ||
	    netlink_add_address(index, (struct slice){ own_v6, 16 }, 128) < 0 ||
	    netlink_add_default_route(index, AF_INET, false) < 0 ||
	    netlink_add_default_route(index, AF_INET6, false) < 0)
		return fail_errno(err, "cannot watch for direct connections");
	*watcher = (struct direct_watcher){ { device, -1 }, take };
	return 0;
}
