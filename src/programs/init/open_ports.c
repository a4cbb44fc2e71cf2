#include "programs/init/open_ports.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

enum {
	ALIGNMENT = 4
};

static bool take_struct(struct slice *in, void *out, size_t size)
{
	struct slice bytes;
	return slice_take(in, size, &bytes) && memcpy(out, bytes.ptr, size);
}

static bool is_only_for_ipv6(struct slice attributes)
{
	struct slice value;
	for (struct nlattr header; take_struct(&attributes, &header, sizeof header) &&
				   slice_take(&attributes, header.nla_len - sizeof header, &value);
	     slice_skip(&attributes, -value.len % ALIGNMENT))
		if (header.nla_type == INET_DIAG_SKV6ONLY)
			return value.len && value.ptr[0];
	return false;
}

static void add_listener(struct slice body, const struct ip *own, struct port_set *ports)
{
	struct inet_diag_msg found;
	if (!take_struct(&body, &found, sizeof found) || is_only_for_ipv6(body))
		return;
	struct ip address = ip_from_v4(found.id.idiag_src);
	if (found.idiag_family == AF_INET6)
		memcpy(address.bytes, found.id.idiag_src, sizeof address.bytes);
	ports_add_listener(ports, &address, ntohs(found.id.idiag_sport), own);
}

static bool ask_kernel(uint8_t family, const struct ip *own, struct port_set *ports)
{
	struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 body;
	} request = { { sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP },
		      { family, IPPROTO_TCP, .idiag_states = 1U << TCP_LISTEN } };
	uint8_t bytes[8192];
	auto_close int netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
	if (netlink < 0 || send(netlink, &request, sizeof request, 0) < 0)
		return false;
	for (ssize_t got; (got = recv(netlink, bytes, sizeof bytes, MSG_DONTWAIT)) > 0;) {
		struct slice rest = { bytes, (size_t)got }, body;
		int failure;
		for (struct nlmsghdr header;
		     take_struct(&rest, &header, sizeof header) &&
		     slice_take(&rest, header.nlmsg_len - sizeof header, &body);
		     slice_skip(&rest, -body.len % ALIGNMENT)) {
			if (header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
				return header.nlmsg_type == NLMSG_DONE &&
				       take_struct(&body, &failure, sizeof failure) && !failure;
			add_listener(body, own, ports);
		}
	}
	return false;
}

static bool read_table(const char *path, const struct ip *own, struct port_set *ports)
{
	char line[256];
	FILE *table = fopen(path, "re");
	if (!table)
		return errno == ENOENT;
	while (fgets(line, sizeof line, table))
		ports_read_line(line, own, ports);
	(void)fclose(table);
	return true;
}

/* For /proc, Linux walks a table of the whole host's connections, which takes milliseconds. gVisor
 * and a microVM have only /proc, and small tables. */
bool find_open_ports(const struct ip *own, struct port_set *ports)
{
	return (ask_kernel(AF_INET, own, ports) && ask_kernel(AF_INET6, own, ports)) ||
	       (read_table("/proc/net/tcp", own, ports) &&
		read_table("/proc/net/tcp6", own, ports));
}
