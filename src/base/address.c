#include "base/address.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "base/text.h"

enum {
	V4_OFFSET = 12,
	V4_PREFIX_BITS = 96,
	LONGEST_LABEL = 63
};

struct ip ip_from_v4(const void *four_bytes)
{
	struct ip ip = { { [10] = 0xff, [11] = 0xff } };
	memcpy(ip.bytes + V4_OFFSET, four_bytes, 4);
	return ip;
}

bool ip_is_v4(const struct ip *ip)
{
	return memcmp(ip->bytes, ip_from_v4(ip->bytes).bytes, V4_OFFSET) == 0;
}

bool ip_parse(const char *text, struct ip *ip)
{
	uint8_t v4[4];
	if (inet_pton(AF_INET, text, v4) != 1)
		return inet_pton(AF_INET6, text, ip->bytes) == 1;
	*ip = ip_from_v4(v4);
	return true;
}

bool ip_range_parse(const char *text, struct ip_range *range)
{
	char address[INET6_ADDRSTRLEN] = "";
	size_t len = strcspn(text, "/");
	if (len >= sizeof address || !ip_parse(memcpy(address, text, len), &range->start))
		return false;
	range->bits = 128;
	if (!text[len])
		return true;
	const char *bits = text + len + 1;
	if (!text_only(bits, DIGITS) || strlen(bits) > 3)
		return false;
	range->bits =
		(unsigned)strtoul(bits, NULL, 10) + (strchr(address, ':') ? 0 : V4_PREFIX_BITS);
	for (unsigned bit = range->bits; bit < 128; bit++)
		range->start.bytes[bit / 8] &= (uint8_t) ~(0x80U >> bit % 8);
	return range->bits <= 128;
}

bool ip_in_range(const struct ip *ip, const struct ip_range *range)
{
	unsigned whole = range->bits / 8, rest = range->bits % 8;
	/* An IPv6 range such as ::/8 says nothing about IPv4. */
	if (ip_is_v4(ip) && range->bits < V4_PREFIX_BITS)
		return false;
	return memcmp(ip->bytes, range->start.bytes, whole) == 0 &&
	       (!rest || (ip->bytes[whole] ^ range->start.bytes[whole]) >> (8 - rest) == 0);
}

socklen_t ip_to_socket_address(const struct ip *ip, uint16_t port, union socket_address *out)
{
	if (ip_is_v4(ip)) {
		out->v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
		memcpy(&out->v4.sin_addr, ip->bytes + V4_OFFSET, 4);
		return sizeof out->v4;
	}
	out->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
	memcpy(&out->v6.sin6_addr, ip->bytes, sizeof ip->bytes);
	return sizeof out->v6;
}

struct ip ip_from_socket_address(const struct sockaddr *address)
{
	struct ip ip;
	if (address->sa_family == AF_INET)
		return ip_from_v4(&((const struct sockaddr_in *)(const void *)address)->sin_addr);
	memcpy(ip.bytes, &((const struct sockaddr_in6 *)(const void *)address)->sin6_addr,
	       sizeof ip.bytes);
	return ip;
}

struct host host_from_ip(const struct ip *ip)
{
	struct host host = { .is_address = true, .address = *ip };
	bool v4 = ip_is_v4(ip);
	inet_ntop(v4 ? AF_INET : AF_INET6, ip->bytes + (v4 ? V4_OFFSET : 0), host.text,
		  sizeof host.text);
	return host;
}

static bool is_name(const char *text)
{
	const char *label = text;
	for (size_t len;; label += len + 1) {
		len = strspn(label, LOWER_CASE DIGITS "-_");
		if (len == 0 || len > LONGEST_LABEL || (label[len] && label[len] != '.') ||
		    label[0] == '-')
			return false;
		if (!label[len])
			break;
	}
	/* Resolvers take a name that ends in a number for an address in some old notation. */
	return !text_only(label, DIGITS) &&
	       !(text_starts(label, "0x") && !label[2 + strspn(label + 2, DIGITS "abcdef")]);
}

bool host_parse(struct slice text, struct host *host)
{
	struct ip ip;
	bool bracketed = text.len >= 2 && text.ptr[0] == '[' && text.ptr[text.len - 1] == ']';
	if (bracketed)
		text = (struct slice){ text.ptr + 1, text.len - 2 };
	else if (text.len && text.ptr[text.len - 1] == '.')
		text.len--;
	*host = (struct host){ 0 };
	if (text.len == 0 || text.len >= sizeof host->text || memchr(text.ptr, '\0', text.len))
		return false;
	for (size_t i = 0; i < text.len; i++)
		host->text[i] = (char)(text.ptr[i] >= 'A' && text.ptr[i] <= 'Z' ? text.ptr[i] | 0x20
										: text.ptr[i]);
	if (bracketed && !strchr(host->text, ':'))
		return false;
	if (!ip_parse(host->text, &ip))
		return is_name(host->text);
	*host = host_from_ip(&ip);
	return true;
}

bool host_parse_text(const char *text, struct host *host)
{
	return host_parse(slice_of_text(text), host);
}

bool host_is_localhost(const struct host *host)
{
	return text_equal(host->text, "localhost") || text_equal(host->text, "127.0.0.1") ||
	       text_equal(host->text, "::1");
}

bool port_parse(struct slice text, uint16_t *port)
{
	unsigned value = 0;
	for (size_t i = 0; i < text.len; i++) {
		if (text.ptr[i] < '0' || text.ptr[i] > '9' || i >= 5)
			return false;
		value = value * 10 + (unsigned)(text.ptr[i] - '0');
	}
	if (value == 0 || value > UINT16_MAX)
		return false;
	*port = (uint16_t)value;
	return true;
}

bool authority_parse(struct slice text, struct host *host, uint16_t *port)
{
	size_t host_len = 0;
	while (text.len && text.ptr[0] == '[' && host_len < text.len && text.ptr[host_len] != ']')
		host_len++;
	while (host_len < text.len && text.ptr[host_len] != ':')
		host_len++;
	struct slice name;
	return slice_take(&text, host_len, &name) && host_parse(name, host) &&
	       (!slice_skip(&text, 1) || port_parse(text, port));
}

struct authority_text authority_format(const struct host *host, uint16_t port)
{
	struct authority_text out;
	bool v6 = strchr(host->text, ':');
	int len = snprintf(out.text, sizeof out.text, "%s%s%s", v6 ? "[" : "", host->text,
			   v6 ? "]" : "");
	if (port)
		snprintf(out.text + len, sizeof out.text - (size_t)len, ":%u", port);
	return out;
}

bool socket_met_itself(int fd)
{
	struct sockaddr_storage own = { 0 }, other = { 0 };
	return getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof own }) == 0 &&
	       getpeername(fd, (struct sockaddr *)&other, &(socklen_t){ sizeof other }) == 0 &&
	       own.ss_family != AF_UNIX && memcmp(&own, &other, sizeof own) == 0;
}
