/* The TCP ports on which something in the sandbox listens. */
#pragma once

#include "wire/peers.h"

/* Those that would take a connection to that address. False if they cannot be found now. */
bool find_open_ports(const struct ip *own, struct port_set *ports);
