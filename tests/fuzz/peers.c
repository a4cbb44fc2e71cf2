/* The lists of open ports that a cordon-init reads and reports. */
#include "wire/peers.h"
#include "targets.h"

static void require_ascending(const struct port_set *ports)
{
	require(ports->len <= MOST_PEER_PORTS);
	for (size_t i = 0; i < ports->len; i++)
		require(ports->at[i] > (i ? ports->at[i - 1] : 0) &&
			ports_have(ports, ports->at[i]));
}

static void require_round_trip(const struct port_set *ports)
{
	auto_buf struct buf text = { 0 };
	struct port_set again;
	require_ascending(ports);
	ports_format(ports, &text);
	require(ports_parse(buf_text(&text), &again));
	again.has_more = ports->has_more;
	require(ports_equal(ports, &again));
}

static void check_ports(struct slice input)
{
	auto_buf struct buf text = { 0 };
	struct ip own = ip_from_number(member_address(0));
	struct port_set reported, found = { 0 }, added = { 0 };
	buf_add(&text, input.ptr, input.len);
	if (ports_parse(buf_text(&text), &reported))
		require_round_trip(&reported);
	for (char *rest = text.data; rest;)
		ports_read_line(strsep(&rest, "\n"), &own, &found);
	require_round_trip(&found);
	for (uint16_t port; slice_take_u16(&input, &port);) {
		ports_add_listener(&added, &own, port, &own);
		require(!port || ports_have(&added, port) ||
			(added.has_more && port > added.at[MOST_PEER_PORTS - 1]));
	}
	require_round_trip(&added);
}

const struct target ports_target = {
	"ports",
	check_ports,
	{ BYTES("22 80 65535 "),
	  BYTES("  sl  local_address rem_address   st\n   0: 00000000:0050 00000000:0000 0A 0\n"
		"   1: 01FF13C6:1F90 00000000:0000 0A 0\n   2: 0100007F:0051 0100007F:9C40 01 0\n"),
	  BYTES("   0: 00000000000000000000000000000000:01BB "
		"00000000000000000000000000000000:0000 0A 0\n") },
};
