#include "confine/peer_nat.h"

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netlink.h>
#include <string.h>

#include "confine/netlink.h"

#define TABLE "cordon"
#define CHAIN "peers"
enum {
	LOOPBACK_INDEX = 1,
	DESTINATION_NAT_PRIORITY = -100,
	/* In an IPv4 header. */
	PROTOCOL_AT = 9,
	DESTINATION_AT = 16
};

int member_add_address(size_t own, struct error *err)
{
	uint32_t address = htonl(member_address(own));
	return netlink_add_address(LOOPBACK_INDEX,
				   (struct slice){ (const uint8_t *)&address, sizeof address },
				   MEMBER_PREFIX_BITS) < 0
		       ? fail_errno(err, "cannot give the sandbox its address among its peers")
		       : 0;
}

struct expression {
	size_t element, data;
};

static struct expression begin_expression(struct buf *out, const char *name)
{
	size_t element = netlink_begin_nest(out, NFTA_LIST_ELEM);
	netlink_add_name(out, NFTA_EXPR_NAME, name);
	return (struct expression){ element, netlink_begin_nest(out, NFTA_EXPR_DATA) };
}

static void end_expression(struct buf *out, struct expression expression)
{
	netlink_end_nest(out, expression.data);
	netlink_end_nest(out, expression.element);
}

/* The first len bytes of the number. */
static void add_value(struct buf *out, int type, uint32_t number, size_t len)
{
	size_t nest = netlink_begin_nest(out, type);
	netlink_add_attribute(out, NFTA_DATA_VALUE, &(uint32_t){ htonl(number) }, len);
	netlink_end_nest(out, nest);
}

static void add_load(struct buf *out, enum nft_payload_bases base, size_t offset, size_t len)
{
	struct expression load = begin_expression(out, "payload");
	netlink_add_number(out, NFTA_PAYLOAD_DREG, NFT_REG_1);
	netlink_add_number(out, NFTA_PAYLOAD_BASE, base);
	netlink_add_number(out, NFTA_PAYLOAD_OFFSET, (uint32_t)offset);
	netlink_add_number(out, NFTA_PAYLOAD_LEN, (uint32_t)len);
	end_expression(out, load);
}

static void add_match(struct buf *out, size_t offset, uint32_t value, size_t len)
{
	add_load(out, NFT_PAYLOAD_NETWORK_HEADER, offset, len);
	struct expression compare = begin_expression(out, "cmp");
	netlink_add_number(out, NFTA_CMP_SREG, NFT_REG_1);
	netlink_add_number(out, NFTA_CMP_OP, NFT_CMP_EQ);
	add_value(out, NFTA_CMP_DATA, value, len);
	end_expression(out, compare);
}

/* Of the two ports that start a TCP header, the second becomes the address's low half. */
static void add_translation(struct buf *out, size_t member)
{
	add_load(out, NFT_PAYLOAD_TRANSPORT_HEADER, 0, 4);
	struct expression step = begin_expression(out, "bitwise");
	netlink_add_number(out, NFTA_BITWISE_SREG, NFT_REG_1);
	netlink_add_number(out, NFTA_BITWISE_DREG, NFT_REG_1);
	netlink_add_number(out, NFTA_BITWISE_LEN, 4);
	add_value(out, NFTA_BITWISE_MASK, UINT16_MAX, 4);
	add_value(out, NFTA_BITWISE_XOR, mirror_address(member, 0), 4);
	end_expression(out, step);

	step = begin_expression(out, "immediate");
	netlink_add_number(out, NFTA_IMMEDIATE_DREG, NFT_REG_2);
	add_value(out, NFTA_IMMEDIATE_DATA, (uint32_t)MIRROR_PORT << 16, 2);
	end_expression(out, step);

	step = begin_expression(out, "nat");
	netlink_add_number(out, NFTA_NAT_TYPE, NFT_NAT_DNAT);
	netlink_add_number(out, NFTA_NAT_FAMILY, NFPROTO_IPV4);
	netlink_add_number(out, NFTA_NAT_REG_ADDR_MIN, NFT_REG_1);
	netlink_add_number(out, NFTA_NAT_REG_PROTO_MIN, NFT_REG_2);
	end_expression(out, step);
}

static size_t begin_change(struct buf *out, enum nf_tables_msg_types type, int flags)
{
	return netlink_begin_message(out, NFNL_SUBSYS_NFTABLES << 8 | (int)type,
				     NLM_F_CREATE | flags, &(struct nfgenmsg){ NFPROTO_IPV4 },
				     sizeof(struct nfgenmsg));
}

static void add_batch_mark(struct buf *out, int type)
{
	struct nfgenmsg body = { .res_id = htons(NFNL_SUBSYS_NFTABLES) };
	netlink_end_message(out, netlink_begin_message(out, type, 0, &body, sizeof body));
}

static void add_chain(struct buf *out)
{
	size_t message = begin_change(out, NFT_MSG_NEWTABLE, 0);
	netlink_add_name(out, NFTA_TABLE_NAME, TABLE);
	netlink_end_message(out, message);

	message = begin_change(out, NFT_MSG_NEWCHAIN, 0);
	netlink_add_name(out, NFTA_CHAIN_TABLE, TABLE);
	netlink_add_name(out, NFTA_CHAIN_NAME, CHAIN);
	netlink_add_name(out, NFTA_CHAIN_TYPE, "nat");
	size_t hook = netlink_begin_nest(out, NFTA_CHAIN_HOOK);
	netlink_add_number(out, NFTA_HOOK_HOOKNUM, NF_INET_LOCAL_OUT);
	netlink_add_number(out, NFTA_HOOK_PRIORITY, (uint32_t)DESTINATION_NAT_PRIORITY);
	netlink_end_nest(out, hook);
	netlink_end_message(out, message);
}

static void add_rule(struct buf *out, size_t member, bool is_last)
{
	size_t message =
		begin_change(out, NFT_MSG_NEWRULE, NLM_F_APPEND | (is_last ? NLM_F_ACK : 0));
	netlink_add_name(out, NFTA_RULE_TABLE, TABLE);
	netlink_add_name(out, NFTA_RULE_CHAIN, CHAIN);
	size_t list = netlink_begin_nest(out, NFTA_RULE_EXPRESSIONS);
	add_match(out, DESTINATION_AT, member_address(member), 4);
	add_match(out, PROTOCOL_AT, (uint32_t)IPPROTO_TCP << 24, 1);
	add_translation(out, member);
	netlink_end_nest(out, list);
	netlink_end_message(out, message);
}

int member_add_nat(size_t own, struct error *err)
{
	auto_buf struct buf request = { 0 };
	add_batch_mark(&request, NFNL_MSG_BATCH_BEGIN);
	add_chain(&request);
	for (size_t step = 1; step < MEMBER_ADDRESS_COUNT; step++)
		add_rule(&request, (own + step) % MEMBER_ADDRESS_COUNT,
			 step == MEMBER_ADDRESS_COUNT - 1);
	add_batch_mark(&request, NFNL_MSG_BATCH_END);
	if (netlink_transact(NETLINK_NETFILTER, &request) == 0)
		return 0;
	error_format(err, errno, "cannot set up the NAT by which peers are reached");
	return fail_adding(
		err, "the kernel needs nf_tables, nft_chain_nat and nft_nat; load those "
		     "modules on the host, or for a microVM repeat `cordon image import --kernel`");
}
