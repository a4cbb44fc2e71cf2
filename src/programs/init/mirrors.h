/* A listener for each port that another member has open, so that any other port is refused. */
#pragma once

#include "wire/peers.h"

/* Returns a descriptor that is readable when mirrors_accept has work, or -1. */
int mirrors_start(size_t own);
/* Gives a member's open ports, which may be the sandbox's own. Sets errno. */
int mirrors_update(size_t member, const struct port_set *ports);
/* Hands connections out. */
void mirrors_accept(struct channel *channel);
