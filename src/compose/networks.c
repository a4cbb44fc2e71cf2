/* Networks, and the names by which services reach each other. */
#include "base/text.h"
#include "compose/reader.h"

#define NO_ADDRESSES "services are reached by name, and cordon chooses their addresses"
#define OF_THE_HOST "a service joins no network of the host's, and a Compose file can grant nothing"

bool is_host_name(struct reader *reader, const struct node *place, const char *name)
{
	struct host host;
	if (name && (strchr("._-", name[0]) || text_ends(name, ".") ||
		     !text_only(name, ALPHANUMERIC "._-") || !host_parse_text(name, &host) ||
		     host.is_address || host_is_localhost(&host))) {
		refuse(reader, place, "'%.64s' is not a host's name", name);
		return false;
	}
	return name != NULL;
}

static void read_alias(struct reader *reader, const struct node *node)
{
	const char *name = word_of(reader, node);
	if (reader->service->aliases.len >= MOST_ALIASES)
		refuse(reader, node, "a service may have at most %d aliases", MOST_ALIASES);
	else if (is_host_name(reader, node, name))
		list_add_once(reader->arena, &reader->service->aliases, name);
}

static void read_aliases(struct reader *reader, const struct node *node)
{
	read_each(reader, node, read_alias);
}

void read_container_name(struct reader *reader, const struct node *node)
{
	read_alias(reader, node);
}

void read_hostname(struct reader *reader, const struct node *node)
{
	const char *name = word_of(reader, node);
	if (name && text_equal(name, "localhost"))
		announce(reader, node,
			 "localhost leads to the service itself, but is not its kernel's name");
	else if (is_host_name(reader, node, name))
		reader->service->hostname = name;
}

static void join_network(struct reader *reader, const struct node *node)
{
	const char *name = word_of(reader, node);
	if (name && !is_plain_name(name))
		refuse(reader, node, "a network's name is " PLAIN_NAME_RULE);
	else if (name)
		list_add_once(reader->arena, &reader->service->networks, name);
}

void read_networks(struct reader *reader, const struct node *node)
{
	static const struct field fields[] = { { "aliases", read_aliases },
					       { "priority" },
					       { "gw_priority" },
					       { "ipv4_address", .refusal = NO_ADDRESSES },
					       { "ipv6_address", .refusal = NO_ADDRESSES },
					       { "link_local_ips", .refusal = NO_ADDRESSES },
					       { "mac_address", .refusal = NO_ADDRESSES },
					       { 0 } };
	if (node->kind != NODE_MAP) {
		read_each(reader, node, join_network);
	} else if (is_kind(reader, node, NODE_MAP)) {
		vec_each(pair, &node->pairs) {
			join_network(reader, pair->key);
			read_fields(reader, pair->value, fields);
		}
	}
}

/* Docker's own bridge leads outside, but no name is looked up on it. */
void read_network_mode(struct reader *reader, const struct node *node)
{
	struct compose_service *service = reader->service;
	const char *mode = word_of(reader, node);
	if (!mode)
		return;
	service->has_network_mode = true;
	service->is_offline = text_equal(mode, "none");
	if (service->networks.len)
		refuse(reader, node, "a service cannot have both this and `networks`");
	else if (text_starts(mode, "service:") || text_starts(mode, "container:"))
		refuse(reader, node, "%s: each sandbox has a network of its own", mode);
	else if (!service->is_offline && !text_equal(mode, "bridge") &&
		 !text_equal(mode, "default"))
		refuse(reader, node, "%s: " OF_THE_HOST, mode);
}

static void add_extra_host(struct reader *reader, const struct node *node, const char *name,
			   const char *address)
{
	if (!address || !*address)
		refuse(reader, node, "expected NAME=ADDRESS");
	else if (is_host_name(reader, node, name))
		vec_push(reader->arena, &reader->service->extra_hosts,
			 (struct extra_host){ node, name, address });
}

static void read_extra_host(struct reader *reader, const struct node *node)
{
	const char *text = word_of(reader, node);
	char *rest = arena_strdup(reader->arena, text ? text : "");
	const char *name = strsep(&rest, "=:");
	add_extra_host(reader, node, name, rest);
}

void read_extra_hosts(struct reader *reader, const struct node *node)
{
	if (node->kind != NODE_MAP)
		read_each(reader, node, read_extra_host);
	else if (is_kind(reader, node, NODE_MAP))
		vec_each(pair, &node->pairs)
			add_extra_host(reader, pair->key, pair->key->text,
				       word_of(reader, pair->value));
}

void read_declared_networks(struct reader *reader, const struct node *node)
{
	static const struct field fields[] = {
		{ "internal" },
		{ "attachable" },
		{ "labels" },
		{ "name" },
		{ "ipam", .notice = NO_ADDRESSES },
		{ "enable_ipv6", .notice = NO_ADDRESSES, .harmless = "false" },
		{ "driver", .refusal = OF_THE_HOST, .harmless = "bridge" },
		{ "driver_opts", .refusal = "there is no network device to set up" },
		{ "external", .refusal = OF_THE_HOST, .harmless = "false" },
		{ 0 }
	};
	if (!is_kind(reader, node, NODE_MAP))
		return;
	vec_each(pair, &node->pairs) {
		read_fields(reader, pair->value, fields);
		bool is_internal = flag_of(reader, node_get(pair->value, "internal"));
		vec_push(reader->arena, &reader->networks,
			 (struct declared){ pair->key->text, is_internal });
	}
}
