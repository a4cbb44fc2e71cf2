/* Reads one entry of network.allow or network.deny, as people write and paste them. */
#include "base/text.h"
#include "policy/network.h"

enum {
	LONGEST_ENTRY = 1024
};

static uint16_t port_of_scheme(const char *scheme)
{
	static const struct {
		const char *name;
		uint16_t port;
	} schemes[] = { { "https", 443 }, { "http", 80 }, { "wss", 443 },
			{ "ws", 80 },     { "ssh", 22 },  { "git", 9418 } };
	array_each(known, schemes)
		if (strcasecmp(scheme, known->name) == 0)
			return known->port;
	return 0;
}

struct parts {
	char *host, *ports; /* ports is NULL when there are none */
	const char *scheme;
	bool has_path;
};

static bool starts_with_range(const char *text)
{
	size_t len = strspn(text, DIGITS "abcdefABCDEF.:[]");
	return text[len] == '/' && text[len + 1] && strchr(DIGITS, text[len + 1]) &&
	       (memchr(text, ':', len) || strspn(text, DIGITS ".") == len);
}

/* In user:pass/word@host, what looks like a path is part of the password. */
static bool cuts_password(const char *host, const char *path)
{
	const char *colon = memchr(host, ':', (size_t)(path - host));
	return colon && host[0] != '[' && strchr(path, '@') &&
	       colon + 1 + strspn(colon + 1, DIGITS) != path;
}

static int split(char *text, struct parts *parts, struct error *err)
{
	char *scheme_end = strstr(text, "://");
	*parts = (struct parts){ .host = scheme_end ? scheme_end + 3 : text };
	if (scheme_end) {
		*scheme_end = '\0';
		parts->scheme = text;
	}
	char *path = !scheme_end && starts_with_range(text) ? NULL : strpbrk(parts->host, "/?#");
	if (path && !cuts_password(parts->host, path)) {
		parts->has_path = !text_equal(path, "/");
		*path = '\0';
	}
	char *at = strrchr(parts->host, '@');
	if (at)
		return fail(err,
			    "an entry has no user or password; write '%.*s', with its port after a "
			    "colon",
			    (int)strcspn(at + 1, ":/?#"), at + 1);

	/* A port follows the bracket or the prefix length; a bare IPv6 address can have none. */
	char *after =
		strrchr(parts->host, ']') ? strrchr(parts->host, ']') : strchr(parts->host, '/');
	char *colon = strchr(after ? after : parts->host, ':');
	if (colon && (after || !strchr(colon + 1, ':'))) {
		*colon = '\0';
		parts->ports = colon + 1;
	}
	return 0;
}

static int read_ports(const struct parts *parts, bool denies, struct net_entry *entry,
		      struct error *err)
{
	if (!parts->ports) {
		uint16_t port = parts->scheme ? port_of_scheme(parts->scheme) : DEFAULT_PORT;
		entry->first_port = denies ? 1 : port;
		entry->last_port = denies ? UINT16_MAX : port;
		if (!denies && entry->kind == ENTRY_RANGE)
			return fail(err, "a range must state its ports, as in '%s:443'",
				    parts->host);
		return entry->first_port
			       ? 0
			       : fail(err, "state the port, as in '%s:PORT'", parts->host);
	}
	struct slice last = slice_of_text(parts->ports), first = last;
	slice_take_until(&last, '-', &first);
	if (!port_parse(first, &entry->first_port) || !port_parse(last, &entry->last_port) ||
	    entry->first_port > entry->last_port)
		return fail(err,
			    "'%s' is neither a port from 1 to 65535 nor a range like 8000-8100",
			    parts->ports);
	return 0;
}

static int read_range(struct arena *arena, const char *text, struct net_entry *entry,
		      struct error *err)
{
	auto_buf struct buf bare = { 0 };
	for (const char *at = text; *at; at++)
		if (*at != '[' && *at != ']')
			buf_add_byte(&bare, *at);
	if (!ip_range_parse(bare.data, &entry->range))
		return fail(err, "'%s' is not a range like 192.0.2.0/24 or [2001:db8::/64]", text);
	entry->host = host_from_ip(&entry->range.start);
	entry->kind = entry->range.bits == 128 ? ENTRY_ADDRESS : ENTRY_RANGE;
	if (entry->kind == ENTRY_ADDRESS)
		entry->text = arena_strdup(arena, authority_format(&entry->host, 0).text);
	else if (ip_is_v4(&entry->range.start))
		entry->text =
			arena_printf(arena, "%s/%u", entry->host.text, entry->range.bits - 96);
	else
		entry->text = arena_printf(arena, "[%s/%u]", entry->host.text, entry->range.bits);
	return 0;
}

static bool is_ascii(const char *text)
{
	while (*text && !(*text & 0x80))
		text++;
	return !*text;
}

static int read_host(struct arena *arena, const char *text, struct net_entry *entry,
		     struct error *err)
{
	if (strchr(text, '/'))
		return read_range(arena, text, entry, err);
	entry->covers_suffix = text[0] == '.';
	const char *prefix = entry->covers_suffix ? "." : text_starts(text, "*.") ? "*." : "";
	const char *name = text + strlen(prefix);
	bool wildcard = *prefix;
	if (text_equal(text, "*"))
		return fail(err, "'*' would be every host; list the hosts that the work needs");
	if (strchr(name, '*'))
		return fail(
			err,
			"in '%s', a wildcard must be the whole first label, as in '*.docs.example'",
			text);
	if (strpbrk(text, ", "))
		return fail(err, "'%s' is more than one host; give each an entry of its own", text);
	if (!is_ascii(name) && name_to_ascii(arena, name, &name, err) < 0)
		return -1;
	if (!host_parse_text(name, &entry->host) || (wildcard && entry->host.is_address))
		return fail(err,
			    "'%s' is neither a host name nor an address like 192.0.2.1 or "
			    "[2001:db8::1]",
			    text);
	entry->kind = wildcard                 ? ENTRY_WILDCARD
		      : entry->host.is_address ? ENTRY_ADDRESS
					       : ENTRY_NAME;
	entry->range = (struct ip_range){ entry->host.address, 128 };
	entry->text = arena_printf(arena, "%s%s", prefix, authority_format(&entry->host, 0).text);
	return 0;
}

static int check_grantable(struct arena *arena, const struct net_entry *entry, struct error *err)
{
	if (entry->kind == ENTRY_RANGE) {
		const char *metadata = metadata_address_in(&entry->range);
		return metadata ? fail(err,
				       "'%s' holds %s, a cloud's metadata service, which can never "
				       "be "
				       "granted; narrow the range",
				       entry->text, metadata)
				: 0;
	}
	struct net_decision decision =
		decide_net(arena, &(struct network_policy){ 0 }, &entry->host, 0, 0);
	if (!decision.grantable && net_entry_covers(entry, &entry->host, 0))
		return fail(err, "'%s' is refused: %s", entry->text, decision.why);
	if (entry->kind != ENTRY_WILDCARD)
		return 0;
	if (wildcard_covers_model_host(entry->host.text))
		return fail(err,
			    "'%s' covers a model API, which network.allow can never grant; list "
			    "the other "
			    "hosts by name, and use the `model` key for the model",
			    entry->text);
	int is_public = is_public_suffix(entry->host.text, err);
	if (is_public > 0)
		return fail(err,
			    "'%s' is too wide: %s is a public suffix, where anyone can have a "
			    "name; list "
			    "the hosts that the work needs",
			    entry->text, entry->host.text);
	return is_public;
}

int net_entry_parse(struct arena *arena, const char *text, enum entry_reading reading,
		    struct net_entry *entry, struct error *err)
{
	struct parts parts;
	bool denies = reading == READ_AS_DENIAL;
	size_t len = strlen(text += strspn(text, " "));
	while (len && text[len - 1] == ' ')
		len--;
	if (len > LONGEST_ENTRY)
		return fail(err, "an entry may have at most %d bytes", LONGEST_ENTRY);
	if (split(arena_strndup(arena, text, len), &parts, err) < 0 ||
	    read_host(arena, parts.host, entry, err) < 0 ||
	    read_ports(&parts, denies, entry, err) < 0)
		return -1;
	if (entry->first_port == entry->last_port)
		entry->text = arena_printf(arena, "%s:%u", entry->text, entry->first_port);
	else if (!denies || parts.ports)
		entry->text = arena_printf(arena, "%s:%u-%u", entry->text, entry->first_port,
					   entry->last_port);
	if (parts.has_path && reading != READ_AS_TARGET)
		return fail(err, "an entry covers a whole host, not a path; write '%s'",
			    entry->text);
	return reading == READ_AS_GRANT ? check_grantable(arena, entry, err) : 0;
}
