/* SOCKS5, of which only CONNECT is served. */
#include <string.h>

#include "programs/egress/parse.h"

enum {
	NO_AUTHENTICATION = 0,
	CONNECT = 1,
	IPV4 = 1,
	NAME = 3,
	IPV6 = 4
};

enum parse socks_take_greeting(struct slice *in)
{
	struct slice methods;
	uint8_t count;
	if (!slice_skip(in, 1) || !slice_take_u8(in, &count) || !slice_take(in, count, &methods))
		return PARSE_MORE;
	return memchr(methods.ptr, NO_AUTHENTICATION, methods.len) ? PARSE_DONE : PARSE_BAD;
}

enum parse socks_take_request(struct slice *in, struct host *host, uint16_t *port,
			      enum socks_reply *fault)
{
	struct slice fixed, address;
	if (!slice_take(in, 4, &fixed))
		return PARSE_MORE;
	uint8_t kind = fixed.ptr[3], len = kind == IPV4 ? 4 : 16;
	*fault = fixed.ptr[1] == CONNECT ? SOCKS_FAILED : SOCKS_BAD_COMMAND;
	if (fixed.ptr[0] != SOCKS_VERSION || fixed.ptr[1] != CONNECT ||
	    (kind != IPV4 && kind != NAME && kind != IPV6))
		return PARSE_BAD;
	if ((kind == NAME && !slice_take_u8(in, &len)) || !slice_take(in, len, &address) ||
	    !slice_take_u16(in, port))
		return PARSE_MORE;
	*fault = SOCKS_NOT_ALLOWED;
	if (kind == NAME)
		return *port && host_parse(address, host) ? PARSE_DONE : PARSE_BAD;
	struct ip ip = ip_from_v4(address.ptr);
	if (kind == IPV6)
		memcpy(ip.bytes, address.ptr, sizeof ip.bytes);
	*host = host_from_ip(&ip);
	return *port ? PARSE_DONE : PARSE_BAD;
}
