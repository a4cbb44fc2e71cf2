/* NAT to the mirrors on gVisor, which has only the old iptables, and a rule for each port. */
#pragma once

#include "wire/peers.h"

/* gVisor takes a table of 8 KiB. */
enum {
	MOST_NAT_RULES = 36,
	ANY_MEMBER = -1,
	ANY_PORT = 0
};

/* With ANY_MEMBER, it leads to where nothing listens. */
struct nat_rule {
	int member;
	uint16_t port;
};

/* Under runsc, while cordon-init has its capabilities. Without peers it does nothing. */
int gvisor_nat_open(struct error *err);
bool gvisor_nat_is_open(void);
/* The first rule that matches decides. Sets errno. */
int gvisor_nat_replace(const struct nat_rule *rules, size_t count);
