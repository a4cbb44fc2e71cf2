/* What a client says to cordon-egress: HTTP heads, chunk sizes, TLS hellos and SOCKS. */
#include "programs/egress/parse.h"
#include "targets.h"

/* More bytes never change a verdict, and a message is complete exactly at its last byte. */
static void require_steady(enum parse early, size_t early_len, enum parse state, size_t len)
{
	require(early == PARSE_MORE || early == state);
	require(state != PARSE_DONE || (early == PARSE_DONE) == (early_len >= len));
}

static void check_forwarding(const struct request_head *head, const char *authority)
{
	auto_buf struct buf out = { 0 };
	struct request_head again;
	http_add_forwarded_head(head, authority, &out);
	require(!strcasestr(out.data, "\nproxy-"));
	if (out.len > HEAD_LIMIT)
		return;
	require(http_parse_head(slice_of(&out), &again) == PARSE_DONE && again.len == out.len);
	require(same_bytes(again.method, head->method) && again.is_absolute == (authority != NULL));
	require(again.chunked == head->chunked && again.content_length == head->content_length);
	require(again.has_host &&
		text_equal(again.host.text, head->has_host ? head->host.text : head->target.text));
	require(!authority ||
		(text_equal(again.target.text, head->target.text) && again.port == head->port));
}

static void check_http(struct slice input)
{
	struct request_head head, early;
	struct slice start = some_start_of(input);
	enum parse state = http_parse_head(input, &head);
	require_steady(http_parse_head(start, &early), start.len, state, head.len);
	require((state == PARSE_BAD) == (head.fault != NULL));
	require(state != PARSE_MORE || input.len < HEAD_LIMIT);
	if (state != PARSE_DONE)
		return;
	require(head.len <= input.len && head.len <= HEAD_LIMIT);
	require(memcmp(input.ptr + head.len - 4, "\r\n\r\n", 4) == 0);
	require(!memchr(input.ptr, '\0', head.len) && !(head.chunked && head.content_length));
	if (head.has_host)
		require_canonical(&head.host);
	if (head.is_connect || head.is_absolute) {
		require_canonical(&head.target);
		require(head.port);
	}
	if (head.is_absolute) {
		check_forwarding(&head, NULL);
		check_forwarding(&head, authority_format(&head.target, head.port).text);
	}
}

const struct target http_target = {
	"http",
	check_http,
	{ BYTES("CONNECT a.example:443 HTTP/1.1\r\nHost: a.example:443\r\n\r\n"),
	  BYTES("GET http://[::1]:81?q HTTP/1.0\r\nProxy-Connection: close\r\n\r\n"),
	  BYTES("PUT http://a.example/ HTTP/1.1\r\nHost: a.example\r\nContent-Length: 1\r\n\r\nx"),
	  BYTES("\r\nPOST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nUpgrade: x\r\n\r\n") },
};

static void check_chunk(struct slice input)
{
	struct slice rest = input, start = some_start_of(input), early = start;
	uint64_t size = 0, early_size;
	enum parse state = http_take_chunk_size(&rest, &size);
	size_t len = input.len - rest.len;
	require_steady(http_take_chunk_size(&early, &early_size), start.len, state, len);
	require(state != PARSE_MORE || input.len <= CHUNK_LINE_LIMIT);
	if (state != PARSE_DONE)
		return;
	auto_buf struct buf line = { 0 };
	char *end;
	buf_add(&line, input.ptr, len);
	require(strtoull(line.data, &end, 16) == size && size <= INT64_MAX);
	require(end == line.data + strspn(line.data, DIGITS "abcdefABCDEF") && end > line.data);
	require((*end == ';' || *end == '\r') && strcspn(line.data, "\r\n\"") == len - 2);
}

const struct target chunk_target = {
	"chunk",
	check_chunk,
	{ BYTES("0\r\n"), BYTES("1aF;name=value\r\nrest"), BYTES("0fffffffffffffff\r\n") },
};

/* The same handshake bytes, cut into other records. */
static void add_recut(struct slice records, struct buf *out)
{
	auto_buf struct buf joined = { 0 };
	struct slice record, piece;
	for (uint16_t len; records.len; buf_add(&joined, record.ptr, record.len))
		require(slice_skip(&records, 3) && slice_take_u16(&records, &len) &&
			slice_take(&records, len, &record));
	for (struct cutter cutter = cutter_of(slice_of(&joined)); cutter_next(&cutter, &piece);) {
		buf_add_byte(out, 22);
		buf_add_u32(out, 0x03010000 | (uint32_t)piece.len);
		buf_add(out, piece.ptr, piece.len);
	}
}

static void check_tls(struct slice input)
{
	auto_buf struct buf recut = { 0 };
	struct slice start = some_start_of(input);
	struct host name, again;
	size_t len = 0, other_len;
	enum parse state = tls_parse_hello(input, &name, &len);
	require_steady(tls_parse_hello(start, &again, &other_len), start.len, state, len);
	require(state != PARSE_MORE || input.len < HEAD_LIMIT);
	if (state != PARSE_DONE)
		return;
	require(len <= input.len && len <= HEAD_LIMIT);
	if (name.text[0])
		require_canonical(&name);
	add_recut((struct slice){ input.ptr, len }, &recut);
	require(recut.len > HEAD_LIMIT ||
		(tls_parse_hello(slice_of(&recut), &again, &other_len) == PARSE_DONE &&
		 text_equal(again.text, name.text)));
}

const struct target tls_target = {
	"tls",
	check_tls,
	{ BYTES(HELLO_IN_ONE_RECORD), BYTES(HELLO_IN_TWO_RECORDS) },
};

static enum parse take_socks(struct slice *in, struct host *host, uint16_t *port)
{
	enum socks_reply fault = SOCKS_FAILED;
	enum parse state = socks_take_greeting(in);
	state = state == PARSE_DONE ? socks_take_request(in, host, port, &fault) : state;
	require(fault != SOCKS_OK);
	return state;
}

static void check_socks(struct slice input)
{
	struct slice rest = input, start = some_start_of(input), early = start;
	struct host host;
	uint16_t port = 0;
	enum parse early_state = take_socks(&early, &host, &port);
	enum parse state = take_socks(&rest, &host, &port);
	require_steady(early_state, start.len, state, input.len - rest.len);
	require(state != PARSE_MORE || input.len < 2 + 255 + 5 + 255 + 2);
	if (state != PARSE_DONE)
		return;
	require_canonical(&host);
	require(port && port == (rest.ptr[-2] << 8 | rest.ptr[-1]));
}

const struct target socks_target = {
	"socks",
	check_socks,
	{ BYTES("\5\1\0\5\1\0\3\011a.example\1\xbb"), BYTES("\5\2\2\0\5\1\0\1\xc0\0\2\1\0\x50rest"),
	  BYTES("\5\1\0\5\1\0\4\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\2\1\0\x50") },
};
