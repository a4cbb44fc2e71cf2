#include "wire/peers.h"

#include <netinet/tcp.h>

#include "base/text.h"

struct ip ip_from_number(uint32_t address)
{
	return ip_from_v4(&(uint32_t){ htonl(address) });
}

int member_at_address(const struct ip *address)
{
	uint32_t number;
	memcpy(&number, address->bytes + 12, sizeof number);
	uint32_t member = ntohl(number) - member_address(0);
	return ip_is_v4(address) && member < MEMBER_ADDRESS_COUNT ? (int)member : -1;
}

static size_t place_of(const struct port_set *ports, uint16_t port)
{
	size_t place = 0;
	while (place < ports->len && ports->at[place] < port)
		place++;
	return place;
}

bool ports_have(const struct port_set *ports, uint16_t port)
{
	size_t place = place_of(ports, port);
	return place < ports->len && ports->at[place] == port;
}

void ports_add(struct port_set *ports, uint16_t port)
{
	size_t place = place_of(ports, port);
	if (ports_have(ports, port))
		return;
	if (ports->len == MOST_PEER_PORTS)
		ports->has_more = true;
	else
		ports->len++;
	if (place == ports->len)
		return;
	memmove(ports->at + place + 1, ports->at + place, (ports->len - place - 1) * sizeof port);
	ports->at[place] = port;
}

bool ports_equal(const struct port_set *left, const struct port_set *right)
{
	return left->len == right->len && left->has_more == right->has_more &&
	       memcmp(left->at, right->at, left->len * sizeof *left->at) == 0;
}

void ports_format(const struct port_set *ports, struct buf *out)
{
	for (size_t i = 0; i < ports->len; i++)
		buf_printf(out, "%u ", ports->at[i]);
}

bool ports_parse(const char *text, struct port_set *ports)
{
	struct slice rest = slice_of_text(text), word;
	*ports = (struct port_set){ 0 };
	for (uint16_t port, last = 0; slice_take_until(&rest, ' ', &word); last = port) {
		if (!port_parse(word, &port) || port <= last || ports->len == MOST_PEER_PORTS)
			return false;
		ports->at[ports->len++] = port;
	}
	return rest.len == 0;
}

static bool take_hex(struct slice *in, size_t digits, uint32_t *number)
{
	char text[9] = "";
	struct slice taken;
	if (!slice_take(in, digits, &taken))
		return false;
	memcpy(text, taken.ptr, digits);
	*number = (uint32_t)strtoul(text, NULL, 16);
	return text_only(text, DIGITS "ABCDEF");
}

/* The kernel prints each 32 bits of an address as a number in its own byte order. */
static bool read_address(struct slice text, struct ip *address)
{
	uint32_t words[4];
	size_t count = text.len / 8;
	if (text.len != 8 && text.len != 32)
		return false;
	for (size_t i = 0; i < count; i++)
		if (!take_hex(&text, 8, &words[i]))
			return false;
	if (count == 1)
		*address = ip_from_v4(words);
	else
		memcpy(address->bytes, words, sizeof words);
	return true;
}

void ports_add_listener(struct port_set *ports, const struct ip *address, uint16_t port,
			const struct ip *own)
{
	const struct ip served[] = { *own, ip_from_number(INADDR_ANY), { { 0 } } };
	if (port && array_any(one, served, memcmp(one, address, sizeof *address) == 0))
		ports_add(ports, port);
}

void ports_read_line(const char *line, const struct ip *own, struct port_set *ports)
{
	struct slice rest = slice_of_text(line), skipped, local;
	struct ip address;
	uint32_t port, state;
	if (slice_take_until(&rest, ':', &skipped) && slice_skip(&rest, 1) &&
	    slice_take_until(&rest, ':', &local) && read_address(local, &address) &&
	    take_hex(&rest, 4, &port) && slice_skip(&rest, 1) &&
	    slice_take_until(&rest, ' ', &skipped) && take_hex(&rest, 2, &state) &&
	    state == TCP_LISTEN)
		ports_add_listener(ports, &address, (uint16_t)port, own);
}
