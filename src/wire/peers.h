/* What cordon-init and its supervisor say about peers, and the addresses that stand for them. */
#pragma once

#include "base/address.h"
#include "wire/message.h"

enum peer_message {
	/* To cordon-init. */
	MESSAGE_JOIN = 51, /* its own number among the members */
	MESSAGE_MIRROR,    /* a member; the ports on which that listens */
	MESSAGE_SCAN,      /* the member that wants a MESSAGE_PORTS now */
	MESSAGE_DIAL_FROM, /* a port inside, the member that calls */

	/* From cordon-init. */
	MESSAGE_PORTS = 151, /* a bit for each member that asked, whether there are more; ports */
	MESSAGE_STARTED,     /* only for a stream from FIRST_OWN_STREAM */
};

/* The commands that a supervisor starts by itself: self.argv and self.ready. */
#define FIRST_OWN_STREAM 0x80000000U

/* It has the sandbox's number among the members, and exists only if there are peers. */
#define MEMBER_FILE "/etc/cordon/member"

/* 198.19.255.0/26, in the range that is set aside for benchmarks. */
#define MEMBER_ADDRESSES 0xc613ff00U
#define MEMBER_ADDRESSES_MASK 0xffffffc0U
enum {
	MEMBER_PREFIX_BITS = 26,
	MEMBER_ADDRESS_COUNT = 33,
	MIRROR_PORT = PROXY_PORT + 2,
	MOST_PEER_PORTS = 256
};

static inline uint32_t member_address(size_t member)
{
	return MEMBER_ADDRESSES + 1 + (uint32_t)member;
}

/*
 * NAT takes a member's port to MIRROR_PORT at this address, where cordon-init listens while that
 * port is open. So the workload can listen on the same port itself.
 */
static inline uint32_t mirror_address(size_t member, uint16_t port)
{
	return 0x7f100000U + ((uint32_t)member << 16) + port;
}

struct ip ip_from_number(uint32_t address);
/* The member that has this address, or -1. */
int member_at_address(const struct ip *address);

struct port_set {
	uint16_t at[MOST_PEER_PORTS]; /* ascending */
	size_t len;
	bool has_more; /* than there is room for, all of them higher */
};

bool ports_have(const struct port_set *ports, uint16_t port);
void ports_add(struct port_set *ports, uint16_t port);
bool ports_equal(const struct port_set *left, const struct port_set *right);
/* Ascending numbers, each followed by a space. */
void ports_format(const struct port_set *ports, struct buf *out);
bool ports_parse(const char *text, struct port_set *ports);

/* Adds the port, if a listener at that address would take a connection to own. */
void ports_add_listener(struct port_set *ports, const struct ip *address, uint16_t port,
			const struct ip *own);
/* The same for a line of /proc/net/tcp or tcp6, which need not be a listener's. */
void ports_read_line(const char *line, const struct ip *own, struct port_set *ports);
