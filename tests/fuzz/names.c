/* Hosts, authorities and DNS queries. */
#include <arpa/inet.h>

#include "programs/init/dns.h"
#include "targets.h"

static void check_host(struct slice input)
{
	struct host host, again;
	uint16_t port = 0, port_again = 0;
	if (host_parse(input, &host)) {
		require_canonical(&host);
		/* No resolver may take a name for an address. */
		require(host.is_address || !inet_aton(host.text, &(struct in_addr){ 0 }));
		/* Nothing is decoded or dropped, but for case and a final dot. */
		size_t len = strlen(host.text);
		require(host.is_address || (len + (input.ptr[input.len - 1] == '.') == input.len &&
					    !strncasecmp(host.text, (const char *)input.ptr, len)));
	}
	if (!authority_parse(input, &host, &port))
		return;
	require_canonical(&host);
	struct authority_text text = authority_format(&host, port);
	require(authority_parse(slice_of_text(text.text), &again, &port_again));
	require(text_equal(again.text, host.text) && port_again == port);
}

const struct target host_target = {
	"host",
	check_host,
	{ BYTES("A-b_c.Example."), BYTES("a.example:65535"), BYTES("192.0.2.1:80"),
	  BYTES("[2001:DB8::1]:443"), BYTES("[::ffff:192.0.2.1]"), BYTES("0x7f.0x1"),
	  BYTES("::1") },
};

static void check_reply(struct slice packet, const struct dns_query *query, const struct ip *ip)
{
	auto_buf struct buf reply = { 0 };
	struct dns_query again;
	bool answers = ip && query->type == DNS_TYPE_A;
	dns_add_reply(query, ip, &reply);
	require(reply.len == 12 + query->question_len + (answers ? 16 : 0));
	require(reply.len <= DNS_MAX_QUERY && !memcmp(reply.data, packet.ptr, 2));
	require(!memcmp(reply.data + 12, packet.ptr + 12, query->question_len));
	require((reply.data[3] & 0xf) == (ip ? 0 : 3) && reply.data[7] == answers);
	/* A reply that came back must not be answered in turn. */
	require(!dns_parse_query(slice_of(&reply), &again));
}

static void check_dns(struct slice input)
{
	struct dns_query query;
	if (!dns_parse_query(input, &query))
		return;
	require(strlen(query.name) <= 253 && query.question_len <= sizeof query.question);
	size_t dots = 0, labels = 0;
	for (const char *at = query.name; *at; at++) {
		require(*at > ' ' && *at < 0x7f);
		dots += *at == '.';
	}
	for (size_t at = 0; query.question[at]; at += 1U + query.question[at])
		labels++;
	require(labels == (query.name[0] ? dots + 1 : 0));
	struct ip address = ip_from_v4((uint8_t[]){ 127, 64, 0, 1 });
	check_reply(input, &query, &address);
	check_reply(input, &query, NULL);
}

#define QUERY "id\1\0\0\1\0\0\0\0\0\0"
#define LABEL "\074abcdefghijabcdefghijabcdefghijabcdefghijabcdefghijabcdefghij"

const struct target dns_target = {
	"dns",
	check_dns,
	{ BYTES(QUERY "\1a\7example\0\0\1\0\1"), BYTES(QUERY "\3a.b\2\n\xff\0\0\x1c\0\1"),
	  BYTES(QUERY LABEL LABEL LABEL LABEL "\011ninebytes\0\0\1\0\1") },
};
