/* A sandbox's address among its peers, and the NAT that takes theirs to cordon-init. */
#pragma once

#include "wire/peers.h"

/* Both need CAP_NET_ADMIN, and act on the current network namespace. */
int member_add_address(size_t own, struct error *err);
/* Linux only. Every port of every other member leads to its mirror_address. */
int member_add_nat(size_t own, struct error *err);
