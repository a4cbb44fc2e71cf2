/* IP addresses, and the one spelling that a host has for both checking and dialling. */
#pragma once

#include <netinet/in.h>

#include "base/buf.h"

/* IPv4 is held in its mapped form, so that each address has one value. */
struct ip {
	uint8_t bytes[16];
};

struct ip_range {
	struct ip start;
	unsigned bits; /* of the 128 */
};

struct host {
	char text[254]; /* a lower-case name, or an address without brackets */
	bool is_address;
	struct ip address;
};

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct ip ip_from_v4(const void *four_bytes);
bool ip_is_v4(const struct ip *ip);
bool ip_parse(const char *text, struct ip *ip);
bool ip_range_parse(const char *text, struct ip_range *range);
bool ip_in_range(const struct ip *ip, const struct ip_range *range);
socklen_t ip_to_socket_address(const struct ip *ip, uint16_t port, union socket_address *out);
struct ip ip_from_socket_address(const struct sockaddr *address);
/* Dialling a local port where nothing listens, TCP can draw that port as its own, and connect. */
bool socket_met_itself(int fd);

struct host host_from_ip(const struct ip *ip);
/* Refuses whatever two programs could read as different hosts, such as 0x7f.1 or a%2eb. */
bool host_parse(struct slice text, struct host *host);
bool host_parse_text(const char *text, struct host *host);
/* localhost, 127.0.0.1 or ::1. */
bool host_is_localhost(const struct host *host);
bool port_parse(struct slice text, uint16_t *port);
/* HOST[:PORT], with IPv6 in brackets. Without a port, *port is left as it is. */
bool authority_parse(struct slice text, struct host *host, uint16_t *port);

struct authority_text {
	char text[272];
};
/* Port 0 is left out. */
struct authority_text authority_format(const struct host *host, uint16_t port);
