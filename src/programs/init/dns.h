/* Just enough DNS to answer the sandbox's own resolver. No query goes any further. */
#pragma once

#include "base/address.h"

enum {
	DNS_MAX_QUERY = 512,
	DNS_TYPE_A = 1
};

struct dns_query {
	uint16_t id, type;
	char name[256]; /* as it was asked; ? stands for a byte that no host name has */
	uint8_t question[260];
	size_t question_len;
};

bool dns_parse_query(struct slice packet, struct dns_query *query);
/* With no address, the name does not exist. */
void dns_add_reply(const struct dns_query *query, const struct ip *address, struct buf *out);
