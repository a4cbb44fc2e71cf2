/* The network part of a policy, and the pure decisions about it. */
#pragma once

#include "base/address.h"
#include "policy/grant.h"

enum {
	DEFAULT_PORT = 443,
	MAX_PUBLISHED = 64
};

enum entry_kind {
	ENTRY_NAME,
	ENTRY_WILDCARD,
	ENTRY_ADDRESS,
	ENTRY_RANGE
};

/* One line of network.allow or network.deny. */
struct net_entry {
	struct grant grant;
	const char *text; /* in its canonical spelling */
	enum entry_kind kind;
	struct host host; /* for a wildcard, what follows the star and its dot */
	struct ip_range range;
	uint16_t first_port, last_port;
	bool covers_suffix; /* a wildcard in squid's form, .a.example, covers a.example too */
	bool raw;
};
typedef VEC(struct net_entry) net_entry_list;

struct fixed_host {
	struct host name;
	struct ip address;
};
typedef VEC(struct fixed_host) fixed_host_list;

struct published_port {
	struct grant grant;
	uint16_t outside, inside;
};
typedef VEC(struct published_port) published_port_list;

struct parent_proxy {
	struct host host;
	uint16_t port;               /* 0 without a parent */
	const char *user, *password; /* decoded, or NULL */
	const char *url;             /* as the policy's document has it */
	bool is_from_file;
};
/* Wipes the password, which then reads as "". */
void parent_proxy_forget(const struct parent_proxy *parent);

enum violation_response {
	VIOLATION_LOG,
	VIOLATION_STOP
};

struct network_policy {
	net_entry_list allow, deny;
	struct limit max_rate;
	published_port_list publish;
	fixed_host_list hosts;
	struct parent_proxy parent_proxy;
	const char *ca_file;
	int on_violation;
	bool is_of_setup; /* so `allow` is setup.allow */
};

enum entry_reading {
	READ_AS_GRANT,
	READ_AS_DENIAL, /* covers every port unless it names some, and may be as wide as it likes */
	READ_AS_TARGET, /* need not be grantable, and may be a whole URL */
};
int net_entry_parse(struct arena *arena, const char *text, enum entry_reading reading,
		    struct net_entry *entry, struct error *err);

enum address_class {
	ADDRESS_PUBLIC,
	ADDRESS_LOOPBACK,
	ADDRESS_PRIVATE,
	ADDRESS_UNROUTABLE,
	ADDRESS_METADATA
};
/* The IPv4 address that this one carries packets to, or else itself. */
struct ip address_within(const struct ip *ip);
enum address_class classify_address(const struct ip *ip);
/* A metadata address within the range, or NULL. */
const char *metadata_address_in(const struct ip_range *range);
int check_dialable(const struct host *host, struct error *err);
bool is_metadata_name(const char *name);
bool is_model_host(const char *name);
bool wildcard_covers_model_host(const char *suffix);

/* With port 0, any port of the entry will do. */
bool net_entry_covers(const struct net_entry *entry, const struct host *host, uint16_t port);
/* Whether outer covers every host that inner does, whatever their ports. */
bool net_entry_covers_hosts(const struct net_entry *outer, const struct net_entry *inner);
/* The same, with every port. */
bool net_entry_contains(const struct net_entry *outer, const struct net_entry *inner);

struct net_decision {
	const struct net_entry *entry; /* NULL when denied */
	const char *why;
	bool grantable; /* a new entry for the target would allow it */
};
struct net_decision decide_net(struct arena *arena, const struct network_policy *network,
			       const struct host *host, uint16_t port, int64_t now_ms);
/* For an address that a granted name has led to. Returns why it may not be dialled, or NULL. */
const char *refuse_answer(struct arena *arena, const struct network_policy *network,
			  const struct ip *address, uint16_t port, bool is_fixed, int64_t now_ms);
const struct ip *fixed_address_of(const struct network_policy *network, const struct host *name);

/* These load their libraries on first use, so that other policies do not pay for them. */
int name_to_ascii(struct arena *arena, const char *name, const char **ascii, struct error *err);
int is_public_suffix(const char *name, struct error *err); /* 1, 0, or -1 */

/* Whether it could reach a host by its address, and not by a name that is checked. */
static inline bool net_entry_reaches_addresses(const struct net_entry *entry, uint16_t port)
{
	return port >= entry->first_port && port <= entry->last_port &&
	       (entry->raw || entry->kind >= ENTRY_ADDRESS);
}
