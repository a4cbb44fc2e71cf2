#include "programs/init/dns.h"

#include <string.h>

#include "wire/peers.h"

enum {
	REPLY_OR_OPCODE = 0xf800,
	AUTHORITATIVE_REPLY = 0x8580,
	NO_SUCH_NAME = 3,
	CLASS_INTERNET = 1,
	POINTER_TO_QUESTION = 0xc00c,
	LIFETIME_SECONDS = 30,
	LONGEST_NAME = 253,
};

bool dns_parse_query(struct slice packet, struct dns_query *query)
{
	uint16_t flags, questions, class;
	*query = (struct dns_query){ 0 };
	if (!slice_take_u16(&packet, &query->id) || !slice_take_u16(&packet, &flags) ||
	    flags & REPLY_OR_OPCODE || !slice_take_u16(&packet, &questions) || questions != 1 ||
	    !slice_skip(&packet, 6))
		return false;
	const uint8_t *question = packet.ptr;
	size_t len = 0;
	for (uint8_t label_len; slice_take_u8(&packet, &label_len) && label_len;) {
		struct slice label;
		if (label_len > 63 || len + (len > 0) + label_len > LONGEST_NAME ||
		    !slice_take(&packet, label_len, &label))
			return false;
		if (len)
			query->name[len++] = '.';
		for (size_t i = 0; i < label.len; i++) {
			uint8_t byte = label.ptr[i];
			query->name[len++] =
				(char)(byte > ' ' && byte < 0x7f && byte != '.' ? byte : '?');
		}
	}
	if (!slice_take_u16(&packet, &query->type) || !slice_take_u16(&packet, &class) ||
	    class != CLASS_INTERNET)
		return false;
	query->question_len = (size_t)(packet.ptr - question);
	memcpy(query->question, question, query->question_len);
	return true;
}

void dns_add_reply(const struct dns_query *query, const struct ip *address, struct buf *out)
{
	bool answers = address && query->type == DNS_TYPE_A;
	buf_add_u32(out,
		    (uint32_t)query->id << 16 | AUTHORITATIVE_REPLY | (address ? 0 : NO_SUCH_NAME));
	buf_add_u32(out, 1U << 16 | answers);
	buf_add_u32(out, 0);
	buf_add(out, query->question, query->question_len);
	if (!answers)
		return;
	buf_add_u32(out, (uint32_t)POINTER_TO_QUESTION << 16 | DNS_TYPE_A);
	/* A look-up of a peer brings its ports up to date, so no answer is to be kept. */
	uint8_t lifetime = member_at_address(address) < 0 ? LIFETIME_SECONDS : 0;
	buf_add(out, (uint8_t[]){ 0, CLASS_INTERNET, 0, 0, 0, lifetime, 0, 4 }, 8);
	buf_add(out, address->bytes + 12, 4);
}
