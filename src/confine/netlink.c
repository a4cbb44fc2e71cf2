#include "confine/netlink.h"

#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <string.h>

size_t netlink_begin_message(struct buf *out, int type, int flags, const void *body, size_t len)
{
	size_t start = out->len;
	struct nlmsghdr header = { 0, (uint16_t)type, (uint16_t)(NLM_F_REQUEST | flags) };
	buf_add(out, &header, sizeof header);
	buf_add(out, body, len);
	return start;
}

void netlink_end_message(struct buf *out, size_t start)
{
	memcpy(out->data + start, &(uint32_t){ (uint32_t)(out->len - start) }, sizeof(uint32_t));
}

void netlink_add_attribute(struct buf *out, int type, const void *bytes, size_t len)
{
	buf_add(out, &(struct nlattr){ (uint16_t)(sizeof(struct nlattr) + len), (uint16_t)type },
		sizeof(struct nlattr));
	buf_add(out, bytes, len);
	buf_add(out, "\0\0\0", -len % NLA_ALIGNTO);
}

size_t netlink_begin_nest(struct buf *out, int type)
{
	netlink_add_attribute(out, type | NLA_F_NESTED, "", 0);
	return out->len - sizeof(struct nlattr);
}

void netlink_end_nest(struct buf *out, size_t start)
{
	memcpy(out->data + start, &(uint16_t){ (uint16_t)(out->len - start) }, sizeof(uint16_t));
}

void netlink_add_number(struct buf *out, int type, uint32_t number)
{
	netlink_add_attribute(out, type, &(uint32_t){ htonl(number) }, sizeof number);
}

void netlink_add_name(struct buf *out, int type, const char *name)
{
	netlink_add_attribute(out, type, name, strlen(name) + 1);
}

int netlink_transact(int protocol, const struct buf *request)
{
	struct {
		struct nlmsghdr header;
		struct nlmsgerr answer;
	} reply;
	auto_close int netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
	if (netlink < 0 || send(netlink, request->data, request->len, 0) < 0 ||
	    recv(netlink, &reply, sizeof reply, MSG_DONTWAIT) < (ssize_t)sizeof reply)
		return -1;
	errno = -reply.answer.error;
	return errno ? -1 : 0;
}

/* On a loopback device, the whole subnet becomes local. */
int netlink_add_address(unsigned device, struct slice address, unsigned prefix_bits)
{
	auto_buf struct buf request = { 0 };
	struct ifaddrmsg header = { address.len == sizeof(struct in_addr) ? AF_INET : AF_INET6,
				    (uint8_t)prefix_bits, .ifa_index = device };
	netlink_begin_message(&request, RTM_NEWADDR, NLM_F_CREATE | NLM_F_ACK, &header,
			      sizeof header);
	netlink_add_attribute(&request, IFA_LOCAL, address.ptr, address.len);
	netlink_end_message(&request, 0);
	return netlink_transact(NETLINK_ROUTE, &request);
}

int netlink_add_default_route(unsigned device, unsigned char family, bool is_local)
{
	auto_buf struct buf request = { 0 };
	struct rtmsg route = { .rtm_family = family,
			       .rtm_table = is_local ? RT_TABLE_LOCAL : RT_TABLE_MAIN,
			       .rtm_protocol = RTPROT_BOOT,
			       .rtm_scope = is_local ? RT_SCOPE_HOST : RT_SCOPE_UNIVERSE,
			       .rtm_type = is_local ? RTN_LOCAL : RTN_UNICAST };
	netlink_begin_message(&request, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_ACK, &route,
			      sizeof route);
	/* gVisor needs the destination spelt out. */
	netlink_add_attribute(&request, RTA_DST, &in6addr_any,
			      family == AF_INET ? sizeof(struct in_addr) : sizeof in6addr_any);
	netlink_add_attribute(&request, RTA_OIF, &device, sizeof device);
	netlink_end_message(&request, 0);
	return netlink_transact(NETLINK_ROUTE, &request);
}
