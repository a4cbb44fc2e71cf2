/* The parsers of what a client sends. They are strict: what could be read two ways is refused. */
#pragma once

#include "base/address.h"

enum parse {
	PARSE_BAD = -1,
	PARSE_MORE,
	PARSE_DONE
};
enum {
	HEAD_LIMIT = 64 << 10,
	CHUNK_LINE_LIMIT = 1024
};

struct request_head {
	const char *fault; /* after PARSE_BAD */
	size_t len;
	struct slice method, path, version;
	struct slice fields; /* whole lines, without the empty one */
	bool is_connect, is_absolute;
	struct host target; /* when it is one of those two */
	uint16_t port;
	bool has_host;
	struct host host;
	uint64_t content_length;
	bool chunked, upgrades;
};

enum parse http_parse_head(struct slice in, struct request_head *head);
/* One line that ends in CRLF, which is left off. */
enum parse http_take_line(struct slice *in, struct slice *line);
enum parse http_take_chunk_size(struct slice *in, uint64_t *size);
/* The head as an origin, or with a non-NULL authority a parent proxy, should get it. */
void http_add_forwarded_head(const struct request_head *head, const char *authority,
			     struct buf *out);

/* name is empty when the hello has none. */
enum parse tls_parse_hello(struct slice in, struct host *name, size_t *len);

enum socks_reply {
	SOCKS_OK = 0,
	SOCKS_FAILED = 1,
	SOCKS_NOT_ALLOWED = 2,
	SOCKS_NO_NETWORK = 3,
	SOCKS_NO_HOST = 4,
	SOCKS_REFUSED = 5,
	SOCKS_TIMED_OUT = 6,
	SOCKS_BAD_COMMAND = 7,
};
enum {
	SOCKS_VERSION = 5
};
/* Fails unless the client offers to do without authentication. */
enum parse socks_take_greeting(struct slice *in);
enum parse socks_take_request(struct slice *in, struct host *host, uint16_t *port,
			      enum socks_reply *fault);
