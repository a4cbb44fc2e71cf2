#include "programs/init/mirrors.h"

#include <sys/epoll.h>

#include "programs/init/gvisor_nat.h"
#include "programs/init/listeners.h"

struct mirror {
	size_t member;
	uint16_t port;
	int fd;
	bool has_rule, is_bound_by_rule; /* without one, it listens at the member's own address */
};

static struct {
	int epoll;
	size_t own;
	struct port_set own_ports;
	struct arena arena;
	VEC(struct mirror) all;
} mirrors;

int mirrors_start(size_t own)
{
	union socket_address where;
	struct ip unused = ip_from_number(mirror_address(own, 0));
	socklen_t len = ip_to_socket_address(&unused, MIRROR_PORT, &where);
	mirrors.own = own;
	/* A server on every address at this port would be taken for each closed port of a peer. */
	int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (holder < 0 || bind(holder, &where.any, len) < 0)
		return -1;
	return mirrors.epoll = epoll_create1(EPOLL_CLOEXEC);
}

struct nat_table {
	struct nat_rule rules[MOST_NAT_RULES];
	size_t len;
};

/* The last place is kept for the rule that refuses all else. */
static bool add_rule(struct nat_table *table, int member, uint16_t port)
{
	if (table->len == MOST_NAT_RULES - 1)
		return false;
	table->rules[table->len++] = (struct nat_rule){ member, port };
	return true;
}

/*
 * A rule is needed only where the sandbox's own server would otherwise answer, so those come first.
 * The others keep their port free for such a server, as long as there is room. One rule for all
 * closed ports is the last resort, since gVisor drops connections that it makes alike.
 */
static int write_rules(void)
{
	struct nat_table table = { 0 };
	bool is_whole = !mirrors.own_ports.has_more;
	vec_each(mirror, &mirrors.all)
		mirror->has_rule = ports_have(&mirrors.own_ports, mirror->port) &&
				   add_rule(&table, (int)mirror->member, mirror->port);
	for (size_t i = 0; i < mirrors.own_ports.len; i++)
		is_whole &= add_rule(&table, ANY_MEMBER, mirrors.own_ports.at[i]);
	if (!is_whole) {
		table.len = 0;
		vec_each(mirror, &mirrors.all)
			mirror->has_rule = false;
	}
	vec_each(mirror, &mirrors.all)
		mirror->has_rule =
			mirror->has_rule || add_rule(&table, (int)mirror->member, mirror->port);
	if (!is_whole)
		table.rules[table.len++] = (struct nat_rule){ ANY_MEMBER, ANY_PORT };
	return gvisor_nat_replace(table.rules, table.len);
}

static void open_mirror(struct mirror *mirror)
{
	if (mirror->fd >= 0 && mirror->is_bound_by_rule == mirror->has_rule)
		return;
	struct ip address =
		ip_from_number(mirror->has_rule ? mirror_address(mirror->member, mirror->port)
						: member_address(mirror->member));
	epoll_ctl(mirrors.epoll, EPOLL_CTL_DEL, mirror->fd, NULL);
	close_fd(&mirror->fd);
	mirror->fd = listen_at(&address, mirror->has_rule ? MIRROR_PORT : mirror->port);
	mirror->is_bound_by_rule = mirror->has_rule;
	epoll_ctl(mirrors.epoll, EPOLL_CTL_ADD, mirror->fd,
		  &(struct epoll_event){ EPOLLIN, { .fd = mirror->fd } });
}

static void list_mirrors(size_t member, const struct port_set *ports)
{
	struct port_set present = { 0 };
	size_t kept = 0;
	vec_each(mirror, &mirrors.all) {
		if (mirror->member == member && !ports_have(ports, mirror->port)) {
			epoll_ctl(mirrors.epoll, EPOLL_CTL_DEL, mirror->fd, NULL);
			close_fd(&mirror->fd);
			continue;
		}
		if (mirror->member == member)
			ports_add(&present, mirror->port);
		mirrors.all.at[kept++] = *mirror;
	}
	mirrors.all.len = kept;
	for (size_t i = 0; i < ports->len; i++)
		if (!ports_have(&present, ports->at[i]))
			vec_push(&mirrors.arena, &mirrors.all,
				 (struct mirror){ member, ports->at[i], -1, .has_rule = true });
}

int mirrors_update(size_t member, const struct port_set *ports)
{
	if (member == mirrors.own)
		mirrors.own_ports = *ports;
	else
		list_mirrors(member, ports);
	if (gvisor_nat_is_open() && write_rules() < 0)
		return -1;
	vec_each(mirror, &mirrors.all)
		open_mirror(mirror);
	return 0;
}

static void accept_at(const struct mirror *mirror, struct channel *channel)
{
	struct ip address = ip_from_number(member_address(mirror->member));
	struct host host = host_from_ip(&address);
	int fd = accept4(mirror->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (fd >= 0)
		channel_post_message(channel, MESSAGE_CONNECTION, 0,
				     (struct message){ { mirror->port }, host.text }, fd);
}

void mirrors_accept(struct channel *channel)
{
	struct epoll_event events[32];
	int count = epoll_wait(mirrors.epoll, events, ARRAY_LEN(events), 0);
	for (int i = 0; i < count; i++)
		vec_each(mirror, &mirrors.all)
			if (mirror->fd == events[i].data.fd)
				accept_at(mirror, channel);
}
