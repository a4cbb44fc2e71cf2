#include "programs/init/listeners.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>

#include "base/text.h"
#include "wire/message.h"

/* A wildcard has no end of names, so beyond these the one that was asked for least lately goes. */
enum {
	MAX_LISTENERS = 3072,
	MAX_NAMES = 1024
};

static struct {
	struct stand_in_host *newest;
	size_t listener_count, name_count;
	uint32_t addresses_given;
} table;

int listen_at(const struct ip *address, uint16_t port)
{
	union socket_address where;
	socklen_t len = ip_to_socket_address(address, port, &where);
	bool v4 = ip_is_v4(address);
	auto_close int fd =
		socket(where.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &(int){ 1 }, sizeof(int)) < 0 ||
	    setsockopt(fd, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_TTL : IPV6_UNICAST_HOPS,
		       &(int){ OWN_HOP_LIMIT }, sizeof(int)) < 0 ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, &where.any, len) < 0 || listen(fd, SOMAXCONN) < 0)
		return -1;
	return take_fd(&fd);
}

static struct stand_in_host **link_to(const struct host *host)
{
	struct stand_in_host **link = &table.newest;
	while (*link && !text_equal((*link)->host.text, host->text))
		link = &(*link)->older;
	return link;
}

const struct stand_in_host *stand_in_named(const struct host *host)
{
	return *link_to(host);
}

const struct stand_in_host *stand_in_at(const struct ip *address)
{
	const struct stand_in_host *stand_in = table.newest;
	while (stand_in && memcmp(&stand_in->address, address, sizeof *address) != 0)
		stand_in = stand_in->older;
	return stand_in;
}

static bool stand_in_listens(const struct stand_in_host *stand_in, uint16_t port)
{
	const struct listener *listener = stand_in->listeners;
	while (listener && listener->port != port)
		listener = listener->next;
	return listener;
}

/* Never the newest, which is the one being opened. */
static bool forget_oldest_name(void)
{
	struct stand_in_host **oldest = NULL;
	for (struct stand_in_host **link = &table.newest->older; *link; link = &(*link)->older)
		oldest = (*link)->host.is_address ? oldest : link;
	if (!oldest)
		return false;
	struct stand_in_host *name = *oldest;
	*oldest = name->older;
	for (struct listener *listener; (listener = name->listeners); table.listener_count--) {
		name->listeners = listener->next;
		close(listener->fd);
		free(listener);
	}
	free(name);
	table.name_count--;
	return true;
}

static struct stand_in_host *make_newest(const struct host *host)
{
	struct stand_in_host **link = link_to(host), *stand_in = *link;
	if (stand_in) {
		*link = stand_in->older;
	} else {
		stand_in = must_have(calloc(1, sizeof *stand_in));
		stand_in->host = *host;
		uint32_t next =
			htonl(NAME_ADDRESSES | (++table.addresses_given & ~NAME_ADDRESSES_MASK));
		stand_in->address = host->is_address ? host->address : ip_from_v4(&next);
		table.name_count += !host->is_address;
	}
	stand_in->older = table.newest;
	table.newest = stand_in;
	if (table.name_count > MAX_NAMES)
		forget_oldest_name();
	return stand_in;
}

void listeners_open(int epoll, const struct host *host, uint16_t first_port, uint16_t last_port)
{
	struct stand_in_host *stand_in = make_newest(host);
	for (unsigned port = first_port; port && port <= last_port; port++) {
		if (stand_in_listens(stand_in, (uint16_t)port))
			continue;
		while (table.listener_count >= MAX_LISTENERS)
			if (!forget_oldest_name())
				return;
		int fd = listen_at(&stand_in->address, (uint16_t)port);
		if (fd < 0)
			continue;
		struct listener *listener = must_have(malloc(sizeof *listener));
		*listener = (struct listener){ fd, (uint16_t)port, stand_in, stand_in->listeners };
		stand_in->listeners = listener;
		table.listener_count++;
		epoll_ctl(epoll, EPOLL_CTL_ADD, fd,
			  &(struct epoll_event){ EPOLLIN, { .ptr = listener } });
	}
}
