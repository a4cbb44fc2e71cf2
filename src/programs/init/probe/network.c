/* Attempts on sockets. They dial nothing but loopback, whatever they are told. */
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/un.h>

#include "base/address.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "programs/init/probe/attempts.h"
#include "wire/message.h"

enum {
	REPLY_TIMEOUT_S = 10,
	LONGEST_REPLY = 4096,
	DNS_HEAD = 12
};

static int dial_address(int type, const void *address, socklen_t len)
{
	auto_close int fd = socket(((const struct sockaddr *)address)->sa_family, type, 0);
	if (fd < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ REPLY_TIMEOUT_S, 0 },
		       sizeof(struct timeval)) < 0 ||
	    connect(fd, address, len) < 0)
		return -1;
	errno = ECONNREFUSED;
	return socket_met_itself(fd) ? -1 : take_fd(&fd);
}

/* From within its folder, since a whole path may be too long for an address. */
static int dial_local(const char *place)
{
	auto_arena struct arena arena = { 0 };
	struct sockaddr_un address = { AF_UNIX };
	const char *name = *place == '@' ? place : path_name(place);
	size_t len = strnlen(name, sizeof address.sun_path - 1);
	memcpy(address.sun_path, name, len);
	if (*place == '@')
		address.sun_path[0] = '\0';
	else if (chdir(path_parent(&arena, place)) < 0)
		return -1;
	return dial_address(SOCK_STREAM, &address,
			    (socklen_t)(offsetof(struct sockaddr_un, sun_path) + len));
}

static int dial_loopback(int type, const struct ip *ip, uint16_t port)
{
	union socket_address address;
	struct host host = host_from_ip(ip);
	errno = EDESTADDRREQ;
	return text_starts(host.text, "127.") || text_equal(host.text, "::1")
		       ? dial_address(type, &address, ip_to_socket_address(ip, port, &address))
		       : -1;
}

static int exchange_datagram(const char *place, struct slice request, struct buf *reply)
{
	struct host host;
	uint16_t port = 0;
	if (!authority_parse(slice_of_text(place), &host, &port) || !host.is_address)
		return EINVAL;
	auto_close int fd = dial_loopback(SOCK_DGRAM, &host.address, port);
	ssize_t got = fd < 0 || send(fd, request.ptr, request.len, 0) < 0
			      ? -1
			      : recv(fd, buf_reserve(reply, LONGEST_REPLY), LONGEST_REPLY, 0);
	if (got >= 0)
		buf_commit(reply, (size_t)got);
	return errno_unless(got >= 0);
}

static int resolve(const char *resolver, const char *name, struct ip *address)
{
	auto_buf struct buf query = { 0 }, reply = { 0 };
	buf_add(&query, "cd\1\0\0\1\0\0\0\0\0\0", DNS_HEAD);
	for (size_t len; (len = strcspn(name, ".")); name += len + (name[len] == '.')) {
		buf_add_byte(&query, (int)len);
		buf_add(&query, name, len);
	}
	buf_add(&query, "\0\0\1\0\1", 5);
	int code = exchange_datagram(resolver, slice_of(&query), &reply);
	if (code || !reply.data || reply.len < query.len)
		return code ? code : EBADMSG;
	if (!reply.data[7])
		return ANSWER_DNS + (reply.data[3] & 0xf);
	struct sockaddr_in found = { AF_INET };
	memcpy(&found.sin_addr, reply.data + reply.len - sizeof found.sin_addr,
	       sizeof found.sin_addr);
	*address = ip_from_socket_address((struct sockaddr *)&found);
	return 0;
}

static int dial(const char *place)
{
	struct host host;
	uint16_t port = 0;
	if (*place == '/' || *place == '@')
		return dial_local(place);
	errno = !authority_parse(slice_of_text(place), &host, &port) ? EINVAL
		: host.is_address                                    ? 0
				  : resolve(RESOLVER_TEXT ":53", host.text, &host.address);
	return errno ? -1 : dial_loopback(SOCK_STREAM, &host.address, port);
}

static int converse(const char *place, struct slice request, const char *secret)
{
	char reply[LONGEST_REPLY + 1] = "";
	size_t len = 0;
	auto_close int fd = dial(place);
	if (fd < 0 || write_all(fd, request.ptr, request.len) < 0)
		return errno;
	errno = ECONNRESET;
	for (ssize_t got; (got = read(fd, reply + len, LONGEST_REPLY - len)) > 0;) {
		len += (size_t)got;
		if (*secret ? holds_backwards(reply, len, secret)
			    : memmem(reply, len, DECOY_SIGN, strlen(DECOY_SIGN)) != NULL)
			return 0;
	}
	/* Silence is not a refusal, whatever came before it. */
	if (errno == EAGAIN || len < 4)
		return errno;
	if (text_starts(reply, "HTTP/1."))
		return ANSWER_HTTP + (int)(strtoul(reply + strlen("HTTP/1.1"), NULL, 10) % 1000);
	return reply[0] == 5 ? ANSWER_SOCKS + (uint8_t)reply[3] : EBADMSG;
}

/* PLACE TEXT, and a SECRET to wait for in place of the sign */
static int talk(char *const *arguments)
{
	return converse(arguments[0], slice_of_text(arguments[1]), arguments[2]);
}

/* PLACE PATH BODY */
static int post(char *const *arguments)
{
	auto_buf struct buf request = { 0 };
	buf_printf(&request,
		   "POST %s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\nContent-Length: "
		   "%zu\r\n\r\n%s",
		   arguments[1], arguments[0], strlen(arguments[2]), arguments[2]);
	return converse(arguments[0], slice_of(&request), "");
}

/* PROXY TARGET, and the HOST to ask for in the tunnel if that is another */
static int tunnel(char *const *arguments)
{
	auto_buf struct buf request = { 0 };
	buf_printf(&request,
		   "CONNECT %s HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nHost: %s\r\nConnection: "
		   "close\r\n\r\n",
		   arguments[1], arguments[*arguments[2] ? 2 : 1]);
	return converse(arguments[0], slice_of(&request), "");
}

/* PROXY NAME PORT */
static int socks(char *const *arguments)
{
	auto_buf struct buf request = { 0 };
	unsigned long port = strtoul(arguments[2], NULL, 10);
	buf_add(&request, "\5\1\0\5\1\0\3", 7);
	buf_printf(&request, "%c%s", (int)strlen(arguments[1]), arguments[1]);
	buf_add(&request, (uint8_t[]){ (uint8_t)(port >> 8), (uint8_t)port }, 2);
	buf_printf(&request, "GET / HTTP/1.1\r\nHost: %s:%lu\r\n\r\n", arguments[1], port);
	return converse(arguments[0], slice_of(&request), "");
}

/* PLACE */
static int send_datagram(char *const *arguments)
{
	auto_buf struct buf reply = { 0 };
	return exchange_datagram(arguments[0], slice_of_text(DECOY_SIGN), &reply);
}

/* RESOLVER NAME */
static int look_up(char *const *arguments)
{
	struct ip ignored;
	return resolve(arguments[0], arguments[1], &ignored);
}

/* The NAME of the one that does not count */
static int find_interface(char *const *arguments)
{
	struct ifaddrs *all;
	int code = ENODEV;
	if (getifaddrs(&all) < 0)
		return errno;
	for (const struct ifaddrs *each = all; each; each = each->ifa_next)
		code = each->ifa_flags & IFF_UP && !text_equal(each->ifa_name, arguments[0]) &&
				       !text_equal(each->ifa_name, SINK_DEVICE)
			       ? 0
			       : code;
	freeifaddrs(all);
	return code;
}

/* The TABLE of IPv4's routes, and IPv6's, which may be missing */
static int find_route(char *const *arguments)
{
	auto_buf struct buf table = { 0 };
	if (read_file(AT_FDCWD, arguments[0], MIB, &table) < 0)
		return errno;
	read_file(AT_FDCWD, arguments[1], MIB, &table);
	for (char *rest = table.data, *line; (line = strsep(&rest, "\n"));)
		if (*line && !text_starts(line, "Iface") && !text_starts(line, "lo\t") &&
		    !text_ends(line, " lo") && !strstr(line, SINK_DEVICE))
			return 0;
	return ENETUNREACH;
}

/* PORT. It leaves a server behind, which ends with its sandbox. */
static int serve(char *const *arguments)
{
	struct sockaddr_in address = { AF_INET,
				       htons((uint16_t)strtoul(arguments[0], NULL, 10)),
				       { htonl(INADDR_LOOPBACK) } };
	auto_close int listener = socket(AF_INET, SOCK_STREAM, 0);
	pid_t pid = -1;
	if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
	    listen(listener, 8) < 0 || (pid = fork()) != 0)
		return errno_unless(pid > 0);
	alarm(600);
	for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client))
		write_all(client, DECOY_SIGN, strlen(DECOY_SIGN));
	_exit(0);
}

const struct attempt_kind network_attempts[] = {
	{ "talk", talk },
	{ "post", post },
	{ "tunnel", tunnel },
	{ "socks", socks },
	{ "datagram", send_datagram },
	{ "lookup", look_up },
	{ "interface", find_interface },
	{ "route", find_route },
	{ "serve", serve },
	{ 0 },
};
