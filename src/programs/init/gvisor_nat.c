#include "programs/init/gvisor_nat.h"

#include <net/if.h>
#include <string.h>

#include <linux/netfilter/nf_nat.h>
#include <linux/netfilter_ipv4/ip_tables.h>

#include "base/file.h"
#include "confine/peer_nat.h"

static struct {
	int socket; /* a raw one, since no other may replace a table */
	size_t own;
} nat = { .socket = -1 };

static void add_accepting(struct buf *out, uint32_t address, uint32_t mask)
{
	struct xt_standard_target target = { .target.u.user.target_size = sizeof target,
					     .verdict = -NF_ACCEPT - 1 };
	struct ipt_entry entry = { .ip = { .dst = { htonl(address) }, .dmsk = { htonl(mask) } },
				   .target_offset = sizeof entry,
				   .next_offset = sizeof entry + sizeof target };
	buf_add(out, &entry, sizeof entry);
	buf_add(out, &target, sizeof target);
}

static void add_padded(struct buf *out, const void *bytes, size_t len)
{
	buf_add(out, bytes, len);
	buf_add(out, &(uint64_t){ 0 }, XT_ALIGN(len) - len);
}

static void add_translating(struct buf *out, struct nat_rule rule)
{
	bool is_open = rule.member != ANY_MEMBER;
	size_t member = is_open ? (size_t)rule.member : nat.own;
	uint32_t to = htonl(mirror_address(member, rule.port));
	struct xt_tcp ports = { { 0, UINT16_MAX },
				{ rule.port, rule.port == ANY_PORT ? UINT16_MAX : rule.port } };
	struct nf_nat_ipv4_multi_range_compat range = {
		1,
		{ { NF_NAT_RANGE_MAP_IPS | NF_NAT_RANGE_PROTO_SPECIFIED, to, to,
		    .min.all = htons(MIRROR_PORT), .max.all = htons(MIRROR_PORT) } }
	};
	struct xt_entry_match match = { .u.user = { sizeof match + XT_ALIGN(sizeof ports),
						    "tcp" } };
	struct xt_entry_target target = { .u.user = { sizeof target + XT_ALIGN(sizeof range),
						      "DNAT" } };
	struct ipt_entry entry = {
		.ip = { .dst = { htonl(is_open ? member_address(member) : MEMBER_ADDRESSES) },
			.dmsk = { htonl(is_open ? UINT32_MAX : MEMBER_ADDRESSES_MASK) },
			.proto = IPPROTO_TCP },
		.target_offset = (uint16_t)(sizeof entry + match.u.match_size),
		.next_offset = (uint16_t)(sizeof entry + match.u.match_size + target.u.target_size),
	};
	buf_add(out, &entry, sizeof entry);
	buf_add(out, &match, sizeof match);
	add_padded(out, &ports, sizeof ports);
	buf_add(out, &target, sizeof target);
	add_padded(out, &range, sizeof range);
}

int gvisor_nat_replace(const struct nat_rule *rules, size_t count)
{
	auto_buf struct buf table = { 0 };
	struct ipt_replace header = { "nat", .num_entries = (unsigned)count + 2 };
	buf_add(&table, &header, sizeof header);
	add_accepting(&table, member_address(nat.own), UINT32_MAX);
	for (size_t i = 0; i < count; i++)
		add_translating(&table, rules[i]);
	/* To save room, all chains end in the same rule, and for all but one it is the only rule.
	 */
	for (unsigned hook = 0; hook < NF_INET_NUMHOOKS; hook++) {
		header.valid_hooks |= hook == NF_INET_FORWARD ? 0 : 1U << hook;
		header.underflow[hook] = (unsigned)(table.len - sizeof header);
		header.hook_entry[hook] = hook == NF_INET_LOCAL_OUT ? 0 : header.underflow[hook];
	}
	add_accepting(&table, 0, 0);
	header.size = (unsigned)(table.len - sizeof header);
	memcpy(table.data, &header, sizeof header);
	return setsockopt(nat.socket, IPPROTO_IP, IPT_SO_SET_REPLACE, table.data,
			  (socklen_t)table.len);
}

int gvisor_nat_open(struct error *err)
{
	auto_buf struct buf number = { 0 };
	if (read_file(AT_FDCWD, MEMBER_FILE, 8, &number) < 0)
		return errno == ENOENT ? 0 : fail_errno(err, "cannot read " MEMBER_FILE);
	nat.own = strtoul(buf_text(&number), NULL, 10);
	nat.socket = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_ICMP);
	if (nat.socket < 0 || gvisor_nat_replace(NULL, 0) < 0)
		return fail_errno(err, "cannot set up gVisor's NAT, by which peers are reached");
	return member_add_address(nat.own, err);
}

bool gvisor_nat_is_open(void)
{
	return nat.socket >= 0;
}
