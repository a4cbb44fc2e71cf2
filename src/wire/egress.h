/*
 * Between the supervisor and cordon-egress, which knows no policy: it asks about each connection,
 * and dials only what the answer names. Every payload is a message; its parts are listed here.
 */
#pragma once

#include "wire/channel.h"

enum {
	EGRESS_MAX_CONNECTIONS = 8192,
	EGRESS_MAX_ADDRESSES = 16
};

/* An answer for a busy target can stand for so many more connections, for so long. */
enum {
	EGRESS_LEASE_COUNT = 127,
	EGRESS_LEASE_MS = 1000
};

enum egress_message {
	/* To cordon-egress. */
	EGRESS_PARENT = 1, /* port; "host credentials", the second in base64 or empty */
	EGRESS_LISTEN,     /* with the proxy's listening socket */
	EGRESS_CARRY,      /* port; host; with a connection that was made to it inside */
	EGRESS_JOIN, /* lifetime in ms, the published port; with two connections, the inside one
			first */
	EGRESS_DENY, /* whether a peer has refused it; the reason */
	EGRESS_RESOLVE,
	EGRESS_DIAL,   /* raw, delay in ms, lifetime in ms or 0, a lease's serial; the addresses
			*/
	EGRESS_CHAIN,  /* the same numbers; the host to ask the parent proxy for */
	EGRESS_DIVERT, /* whether to a peer; with a connection to that, or to cordon-broker */
	EGRESS_FINISH, /* ms in which to deliver what the sandbox sent */
	EGRESS_CUT,    /* port; the host whose connections and lease are to end, or none for a
			  published port */

	/* From cordon-egress. The stream numbers the connection. */
	EGRESS_FAILED = 101, /* why it cannot start */
	EGRESS_ASK,          /* port, enum via; host */
	EGRESS_REPEATED,     /* the serial of the lease that a connection uses */
	EGRESS_RESOLVED,     /* addresses with spaces between */
	EGRESS_WRONG_NAME,   /* port, whether in TLS; the name that the client gave */
	EGRESS_MALFORMED,    /* what was wrong */
	EGRESS_CLOSED, /* bytes sent, bytes received, ms; "address error", either may be empty */
};

enum via {
	VIA_CONNECT,
	VIA_HTTP,
	VIA_SOCKS,
	VIA_TRANSPARENT,
	VIA_COUNT
};
