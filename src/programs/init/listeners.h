/* The ports at which granted hosts appear inside, for clients that know of no proxy. */
#pragma once

#include "base/address.h"

struct listener {
	int fd;
	uint16_t port;
	struct stand_in_host *owner;
	struct listener *next;
};

/* A granted address, or a granted name with the loopback address that stands for it. */
struct stand_in_host {
	struct host host;
	struct ip address;
	struct listener *listeners;
	struct stand_in_host *older;
};

int listen_at(const struct ip *address, uint16_t port);
/* Each new listener joins epoll, with itself as the data. A port that is taken is left out. */
void listeners_open(int epoll, const struct host *host, uint16_t first_port, uint16_t last_port);
const struct stand_in_host *stand_in_named(const struct host *host);
const struct stand_in_host *stand_in_at(const struct ip *address);
