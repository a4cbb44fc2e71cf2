#include "unit.h"

#include "../fuzz/targets.h"
#include "programs/egress/inspect.h"
#include "programs/init/dns.h"

#define GET "GET / HTTP/1.1\r\n"
#define CHUNKED "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
#define OTHER_HOST "Host: b.example\r\n\r\n"

static void repeat(struct buf *out, const char *text, size_t times)
{
	while (times--)
		buf_add_text(out, text);
}

static void heads_are_understood(void **state)
{
	static const struct {
		const char *text, *target;
		uint16_t port;
		const char *host;
		uint64_t length;
	} cases[] = {
		{ "CONNECT A.Example.:443 HTTP/1.1\r\nHost: ?\r\n\r\n", "a.example", 443, "" },
		{ "CONNECT [2001:DB8::1]:22 HTTP/1.0\r\n\r\n", "2001:db8::1", 22, "" },
		{ "GET HTTP://a.example?q HTTP/1.1\r\n\r\n", "a.example", 80, "" },
		{ "\r\n" GET "hOsT:\t a.example:81 \r\nContent-Length: 12\r\n\r\n", "", 0,
		  "a.example", 12 },
	};
	array_each(item, cases) {
		struct request_head head;
		assert_int_equal(http_parse_head(slice_of_text(item->text), &head), PARSE_DONE);
		assert_int_equal(head.len, strlen(item->text));
		assert_string_equal(head.target.text, item->target);
		assert_int_equal(head.port, item->port);
		assert_string_equal(head.host.text, item->host);
		assert_int_equal(head.content_length, item->length);
	}
}

static void heads_with_two_readings_are_refused(void **state)
{
	static const char *const cases[] = {
		"CONNECT a.example HTTP/1.1\r\n",
		"CONNECT a.example:65979 HTTP/1.1\r\n",
		"GET http://a.example@b.example/ HTTP/1.1\r\n",
		"GET http://a.example\\.b.example/ HTTP/1.1\r\n",
		"GET https://a.example/ HTTP/1.1\r\n",
		"GET  / HTTP/1.1\r\n",
		"GET / HTTP/1.1\n",
		"PRI * HTTP/2.0\r\n",
		GET "Host : a.example\r\n",
		GET "Host: a.example\r\nHost: a.example\r\n",
		GET "A: b\r\n folded\r\n",
		GET "A: b\rHost: b.example\r\n",
		GET "Content-Length: 1\r\nContent-Length: 1\r\n",
		GET "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n",
		GET "Content-Length: +1\r\n",
		GET "Content-Length: 1a\r\n",
		GET "Content-Length: 18446744073709551617\r\n",
		GET "Transfer-Encoding: gzip, chunked\r\n",
		"GET / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n",
	};
	struct request_head head;
	array_each(text, cases)
		assert_int_equal(http_parse_head(slice_of_text(*text), &head), PARSE_BAD);

	auto_buf struct buf endless = { 0 };
	buf_add_text(&endless, GET);
	repeat(&endless, "A: b\r\n", HEAD_LIMIT / 6);
	assert_int_equal(http_parse_head(slice_of(&endless), &head), PARSE_BAD);
}

static void a_forwarded_head_has_a_host_and_no_proxy_fields(void **state)
{
	const char *text = "GET http://a.example:81?q HTTP/1.1\r\n"
			   "PROXY-Authorization: made-up\r\nA: b\r\n\r\n";
	auto_buf struct buf out = { 0 };
	struct request_head head;
	assert_int_equal(http_parse_head(slice_of_text(text), &head), PARSE_DONE);
	http_add_forwarded_head(&head, NULL, &out);
	assert_string_equal(out.data, "GET /?q HTTP/1.1\r\nHost: a.example:81\r\nA: b\r\n\r\n");
}

static void chunk_sizes_are_plain_hexadecimal(void **state)
{
	static const char *const refused[] = { "\r\n",          "-1\r\n",
					       "0x1\r\n",       " 1\r\n",
					       "1 \r\n",        "1\n",
					       "1;a=\"b\"\r\n", "10000000000000001\r\n" };
	uint64_t size;
	struct slice in = slice_of_text("01aF;a=b\r\nrest");
	assert_int_equal(http_take_chunk_size(&in, &size), PARSE_DONE);
	assert_int_equal(size, 0x1af);
	assert_int_equal(in.len, 4);
	array_each(text, refused) {
		in = slice_of_text(*text);
		assert_int_equal(http_take_chunk_size(&in, &size), PARSE_BAD);
	}
}

static void a_hello_gives_its_one_name(void **state)
{
	static const struct slice hellos[] = { BYTES(HELLO_IN_ONE_RECORD),
					       BYTES(HELLO_IN_TWO_RECORDS) };
	struct host name;
	size_t len;
	array_each(hello, hellos) {
		for (size_t part = 0; part < hello->len; part++)
			assert_int_equal(
				tls_parse_hello((struct slice){ hello->ptr, part }, &name, &len),
				PARSE_MORE);
		assert_int_equal(tls_parse_hello(*hello, &name, &len), PARSE_DONE);
		assert_string_equal(name.text, "a.example");
		assert_int_equal(len, hello->len);
	}

	/* The extension a second time, with the lengths of record, hello and extensions to match.
	 */
	enum {
		EXTENSION_LEN = 18
	};
	uint8_t twice[sizeof HELLO_IN_ONE_RECORD - 1 + EXTENSION_LEN] = HELLO_IN_ONE_RECORD;
	uint8_t *first = twice + sizeof twice - EXTENSION_LEN - EXTENSION_LEN;
	memcpy(first + EXTENSION_LEN, first, EXTENSION_LEN);
	twice[4] += EXTENSION_LEN;
	twice[8] += EXTENSION_LEN;
	first[-1] += EXTENSION_LEN;
	assert_int_equal(tls_parse_hello((struct slice){ twice, sizeof twice }, &name, &len),
			 PARSE_BAD);
	first[EXTENSION_LEN + 1] = 0x7f; /* now of another type */
	assert_int_equal(tls_parse_hello((struct slice){ twice, sizeof twice }, &name, &len),
			 PARSE_DONE);
}

static void socks_serves_only_connect(void **state)
{
	static const struct {
		struct slice bytes;
		const char *host;
		enum socks_reply fault;
	} cases[] = {
		{ BYTES("\5\1\0\3\012A.example.\0\x50"), "a.example" },
		{ BYTES("\5\1\0\1\xc0\0\2\1\0\x50"), "192.0.2.1" },
		{ BYTES("\5\1\0\4\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\2\1\0\x50"), "192.0.2.1" },
		{ BYTES("\5\1\0\3\3a\0b\0\x50"), NULL, SOCKS_NOT_ALLOWED },
		{ BYTES("\5\1\0\3\1a\0\0"), NULL, SOCKS_NOT_ALLOWED },
		{ BYTES("\5\2\0\1"), NULL, SOCKS_BAD_COMMAND },
		{ BYTES("\5\3\0\1"), NULL, SOCKS_BAD_COMMAND },
		{ BYTES("\5\1\0\2"), NULL, SOCKS_FAILED },
	};
	array_each(item, cases) {
		struct slice in = item->bytes;
		struct host host;
		uint16_t port;
		enum socks_reply fault;
		assert_int_equal(socks_take_request(&in, &host, &port, &fault),
				 item->host ? PARSE_DONE : PARSE_BAD);
		if (item->host)
			assert_string_equal(host.text, item->host);
		else
			assert_int_equal(fault, item->fault);
	}
	assert_int_equal(socks_take_greeting(&(struct slice)BYTES("\5\1\2")), PARSE_BAD);
}

static void dns_takes_one_plain_question(void **state)
{
	static const struct slice refused[] = {
		BYTES("id\x81\0\0\1\0\0\0\0\0\0\1a\0\0\1\0\1"),  /* a reply */
		BYTES("id\1\0\0\2\0\0\0\0\0\0\1a\0\0\1\0\1"),    /* two questions */
		BYTES("id\1\0\0\1\0\0\0\0\0\0\xc0\x0c\0\1\0\1"), /* a pointer */
		BYTES("id\1\0\0\1\0\0\0\0\0\0\1a\0\0\1\0\3"),    /* another class */
		BYTES("id\1\0\0\1\0\0\0\0\0\0\1a"),
	};
	struct dns_query query;
	array_each(packet, refused)
		assert_false(dns_parse_query(*packet, &query));
	assert_true(dns_parse_query(
		(struct slice)BYTES("id\1\0\0\1\0\0\0\0\0\0\4A.\0b\7example\0\0\1\0\1"), &query));
	assert_string_equal(query.name, "A?"
					"?b.example");
}

/* On a tunnel to the host, in pieces of the given size. */
static enum finding inspected(const char *host, struct slice input, size_t step, struct buf *out)
{
	struct inspector inspector = { .port = 80 };
	auto_buf struct buf inbox = { 0 };
	enum finding finding = FINDING_NONE;
	assert_true(host_parse_text(host, &inspector.host));
	for (struct slice piece; !finding && input.len;) {
		slice_take(&input, step < input.len ? step : input.len, &piece);
		buf_add(&inbox, piece.ptr, piece.len);
		finding = inspect(&inspector, &inbox, out);
	}
	return finding;
}

static void the_inspector_finds_other_names(void **state)
{
	static const struct {
		struct slice bytes;
		enum finding finding;
	} cases[] = {
		{ BYTES(GET "Host: B.example.:81\r\n\r\n"), FINDING_NONE },
		{ BYTES(GET "Content-Length: 19\r\n\r\nHost: a.example\r\n\r\n"), FINDING_NONE },
		{ BYTES("SSH-2.0-client\r\nHost: a.example\r\n"), FINDING_NONE },
		{ BYTES("PING\r"), FINDING_NONE },
		{ BYTES("\0\0\0\x08\x04\xd2\x16\x2f"), FINDING_NONE },
		{ BYTES("\x15"), FINDING_NONE },
		{ BYTES(HELLO_IN_TWO_RECORDS), FINDING_WRONG_NAME },
		{ BYTES(GET OTHER_HOST GET "Host: a.example\r\n\r\n"), FINDING_WRONG_NAME },
		{ BYTES("GET http://a.example/ HTTP/1.1\r\n" OTHER_HOST), FINDING_WRONG_NAME },
		{ BYTES(CHUNKED "1\r\nx\r\n0\r\n\r\n" GET "Host: a.example\r\n\r\n"),
		  FINDING_WRONG_NAME },
		{ BYTES("CONNECT a.example:80 HTTP/1.1\r\nHost: a.example\r\n\r\n"),
		  FINDING_WRONG_NAME },
		{ BYTES("CONNECT b.example:80 HTTP/1.1\r\nHost: a.example\r\n\r\n"),
		  FINDING_MALFORMED },
		{ BYTES(CHUNKED "1\r\nxx\r\n"), FINDING_MALFORMED },
		{ BYTES(" " GET "\r\n"), FINDING_MALFORMED },
		{ BYTES("GET\v/ HTTP/1.1\r\n\r\n"), FINDING_MALFORMED },
		{ BYTES("GET\r/ HTTP/1.1\r\n\r\n"), FINDING_MALFORMED },
		{ BYTES("\x15\x03\x01\0\2\1\x5a" HELLO_IN_ONE_RECORD), FINDING_MALFORMED },
	};
	array_each(item, cases) {
		for (size_t step = 1; step <= item->bytes.len; step++) {
			auto_buf struct buf out = { 0 };
			assert_int_equal(inspected("b.example", item->bytes, step, &out),
					 item->finding);
			assert_true(starts_with(item->bytes, slice_of(&out)));
			assert_int_equal(out.len == item->bytes.len, item->finding == FINDING_NONE);
		}
	}
}

static void trailers_are_dropped(void **state)
{
	auto_buf struct buf out = { 0 };
	assert_int_equal(inspected("a.example", slice_of_text(CHUNKED "0\r\n" OTHER_HOST), 1, &out),
			 FINDING_NONE);
	assert_string_equal(out.data, CHUNKED "0\r\n\r\n");
}

static void padding_up_to_the_limit_hides_no_request(void **state)
{
	for (size_t lines = HEAD_LIMIT / 2 - 12; lines <= HEAD_LIMIT / 2 + 1; lines++) {
		auto_buf struct buf text = { 0 };
		auto_buf struct buf out = { 0 };
		repeat(&text, "\r\n", lines);
		buf_add_text(&text, GET OTHER_HOST);
		assert_int_equal(inspected("a.example", slice_of(&text), 16384, &out),
				 FINDING_MALFORMED);
		inspect_target.check(slice_of(&text));
	}
}

/* Replaces a few bytes with a random one, with nothing, or with a part of another seed. */
UNIT_GROUP(egress)
{
	const struct CMUnitTest egress[] = {
		cmocka_unit_test(heads_are_understood),
		cmocka_unit_test(heads_with_two_readings_are_refused),
		cmocka_unit_test(a_forwarded_head_has_a_host_and_no_proxy_fields),
		cmocka_unit_test(chunk_sizes_are_plain_hexadecimal),
		cmocka_unit_test(a_hello_gives_its_one_name),
		cmocka_unit_test(socks_serves_only_connect),
		cmocka_unit_test(dns_takes_one_plain_question),
		cmocka_unit_test(the_inspector_finds_other_names),
		cmocka_unit_test(trailers_are_dropped),
		cmocka_unit_test(padding_up_to_the_limit_hides_no_request),
	};
	return cmocka_run_group_tests(egress, NULL, NULL);
}
