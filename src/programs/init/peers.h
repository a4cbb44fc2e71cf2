/* The sandbox among its peers: it reports its open ports, and dials them for a caller. */
#pragma once

#include "wire/peers.h"

/* For a MESSAGE_JOIN. Returns a descriptor that is readable when peers_serve has work, or -1. */
int peers_join(struct channel *channel, size_t own);
void peers_serve(void);
/* False for a message that is not about peers, or that cannot be obeyed. */
bool peers_obey(const struct frame *frame, const struct message *message);
/* Before a peer's name is answered, since gVisor's NAT must know the sandbox's own ports. */
void peers_refresh(void);
bool is_own_address(const struct ip *address);
