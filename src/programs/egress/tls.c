/* Finds the server name in a TLS ClientHello. Nothing is decrypted. */
#include "programs/egress/parse.h"

enum {
	HANDSHAKE_RECORD = 22,
	CLIENT_HELLO = 1,
	SERVER_NAME = 0,
	VERSION_AND_RANDOM_LEN = 34
};

static bool take_vector8(struct slice *in, struct slice *out)
{
	uint8_t len;
	return slice_take_u8(in, &len) && slice_take(in, len, out);
}

static bool take_vector16(struct slice *in, struct slice *out)
{
	uint16_t len;
	return slice_take_u16(in, &len) && slice_take(in, len, out);
}

/* Exactly one name, so that the server cannot choose another than the one that was checked. */
static bool read_name(struct slice extension, struct host *name)
{
	struct slice list, text;
	uint8_t kind;
	return !name->text[0] && take_vector16(&extension, &list) && extension.len == 0 &&
	       slice_take_u8(&list, &kind) && kind == 0 && take_vector16(&list, &text) &&
	       list.len == 0 && host_parse(text, name);
}

static bool read_hello(struct slice hello, struct host *name)
{
	struct slice session, ciphers, compressions, extensions, extension;
	if (!slice_skip(&hello, VERSION_AND_RANDOM_LEN) || !take_vector8(&hello, &session) ||
	    !take_vector16(&hello, &ciphers) || !take_vector8(&hello, &compressions))
		return false;
	if (hello.len == 0)
		return true;
	if (!take_vector16(&hello, &extensions) || hello.len)
		return false;
	for (uint16_t type; extensions.len;)
		if (!slice_take_u16(&extensions, &type) ||
		    !take_vector16(&extensions, &extension) ||
		    (type == SERVER_NAME && !read_name(extension, name)))
			return false;
	return true;
}

enum parse tls_parse_hello(struct slice in, struct host *name, size_t *len)
{
	auto_buf struct buf joined = { 0 };
	*name = (struct host){ 0 };
	/* A hello may be cut into any number of records. */
	for (struct slice rest = { in.ptr, in.len < HEAD_LIMIT ? in.len : HEAD_LIMIT }, record;;) {
		if (rest.len && rest.ptr[0] != HANDSHAKE_RECORD)
			return PARSE_BAD;
		if (!slice_skip(&rest, 3) || !take_vector16(&rest, &record))
			return in.len < HEAD_LIMIT ? PARSE_MORE : PARSE_BAD;
		buf_add(&joined, record.ptr, record.len);
		struct slice message = slice_of(&joined), hello;
		uint32_t header;
		if (!slice_take_u32(&message, &header))
			continue;
		if (header >> 24 != CLIENT_HELLO)
			return PARSE_BAD;
		*len = (size_t)(rest.ptr - in.ptr);
		if (slice_take(&message, header & 0xffffff, &hello))
			return read_hello(hello, name) ? PARSE_DONE : PARSE_BAD;
	}
}
