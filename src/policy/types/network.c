/* The kinds of value under `network` and `alerts`. */
#include "base/text.h"
#include "policy/keys.h"

enum {
	MAX_ENTRIES = 4096
};

/* A grant is its text, or a mapping that has the text under `to`. */
static const struct node *read_target(const struct key *key, const struct node *node,
				      const char *const *fields, struct grant *grant,
				      struct error *err)
{
	*grant = (struct grant){ .source = node };
	if (node->kind == NODE_TEXT)
		return node;
	const struct pair *only = node->pairs.len == 1 ? node->pairs.at : NULL;
	if (only && !text_equal(only->key->text, "to") &&
	    text_only(only->value->text, DIGITS "-")) {
		error_format(err, 0, "write '%s:%s', with no space after the colon",
			     only->key->text, only->value->text);
		blame_field(node, key->name, err);
		return NULL;
	}
	if (node->kind == NODE_MAP && read_grant(node, fields, grant, err) < 0)
		return NULL;
	const struct node *to = node_get(node, "to");
	if (!to) {
		error_format(err, 0, "expected text or a mapping with 'to', found %s%s",
			     node_kind_name(node),
			     node->kind == NODE_LIST ? "; put an IPv6 address in quotes"
						     : " without it");
		blame_field(node, key->name, err);
	}
	return to;
}

static int read_entry(struct arena *arena, const struct key *key, const struct node *node,
		      net_entry_list *entries, bool denies, struct error *err)
{
	static const char *const fields[] = { "to", "raw", NULL };
	struct net_entry entry = { 0 };
	if (entries->len == MAX_ENTRIES)
		return fail_at(node, err, "%s may have at most %d entries", key->name, MAX_ENTRIES);
	const struct node *to = read_target(key, node, fields, &entry.grant, err),
			  *raw = node_get(node, "raw");
	if (!to)
		return -1;
	if (denies && (raw || entry.grant.until))
		return fail_at(node, err, "network.deny takes neither raw nor until");
	if (net_entry_parse(arena, to->text, denies ? READ_AS_DENIAL : READ_AS_GRANT, &entry, err) <
	    0)
		return blame_field(to, key->name, err);
	if (raw && read_flag(raw, &entry.raw, err) < 0)
		return blame_field(raw, "raw", err);
	vec_push(arena, entries, entry);
	return 0;
}

READER(read_allow)
{
	return read_entry(arena, key, node, field, false, err);
}

READER(read_deny)
{
	return read_entry(arena, key, node, field, true, err);
}

static json_t *show_target(const char *text, bool raw, const struct grant *grant)
{
	if (!raw && !grant->reason && !grant->until)
		return json_text(text);
	json_t *object = json_pack("{ss}", "to", text);
	if (raw)
		json_put(object, "raw", json_true());
	show_grant(object, grant);
	return object;
}

static json_t *show_entries(const struct key *key, const void *field)
{
	json_t *array = json_array();
	vec_each(entry, (const net_entry_list *)field)
		json_push(array, show_target(entry->text, entry->raw, &entry->grant));
	return array;
}

#define TARGET_SCHEMA(more) \
	"{\"type\":[\"string\",\"object\"],\"required\":[\"to\"],\"additionalProperties\":false," \
	"\"properties\":{\"to\":{\"type\":\"string\"}," more "}}"

const struct key_type type_allow = {
	"list of entries", read_allow,
	show_entries,      TARGET_SCHEMA("\"raw\":{\"type\":\"boolean\"}," GRANT_SCHEMA),
	.is_list = true,   .blames_itself = true
};
const struct key_type type_deny = {
	"list of entries", read_deny,
	show_entries,      TARGET_SCHEMA("\"reason\":{\"type\":\"string\"}"),
	.is_list = true,   .blames_itself = true
};

READER(read_published)
{
	static const char *const fields[] = { "to", NULL };
	published_port_list *ports = field;
	struct published_port port = { 0 };
	const struct node *to = read_target(key, node, fields, &port.grant, err);
	if (!to)
		return -1;
	struct slice inside = slice_of_text(to->text), outside = inside;
	slice_take_until(&inside, ':', &outside);
	if (!port_parse(outside, &port.outside) || !port_parse(inside, &port.inside))
		return fail_at(
			to, err,
			"network.publish: '%s' is not HOST_PORT:INSIDE_PORT, like \"8080:3000\"",
			to->text);
	if (ports->len == MAX_PUBLISHED)
		return fail_at(to, err, "network.publish may have at most %d ports", MAX_PUBLISHED);
	vec_push(arena, ports, port);
	return 0;
}

static json_t *show_published(const struct key *key, const void *field)
{
	auto_arena struct arena arena = { 0 };
	json_t *array = json_array();
	vec_each(port, (const published_port_list *)field)
		json_push(array,
			  show_target(arena_printf(&arena, "%u:%u", port->outside, port->inside),
				      false, &port->grant));
	return array;
}

const struct key_type type_published = { "list of ports", read_published,
					 show_published,  TARGET_SCHEMA(GRANT_SCHEMA),
					 .is_list = true, .blames_itself = true };

int check_dialable(const struct host *host, struct error *err)
{
	enum address_class class =
		host->is_address ? classify_address(&host->address) : ADDRESS_PUBLIC;
	if (class == ADDRESS_METADATA || is_metadata_name(host->text))
		return fail(err, "%s is a cloud's metadata service, which can never be granted",
			    host->text);
	return class == ADDRESS_UNROUTABLE
		       ? fail(err, "%s is not the address of one machine", host->text)
		       : 0;
}

READER(read_hosts)
{
	if (node->kind != NODE_MAP)
		return fail_at(
			node, err,
			"network.hosts: expected a mapping like {db.example: 192.0.2.1}, found %s",
			node_kind_name(node));
	vec_each(pair, &node->pairs) {
		struct net_entry name = { 0 };
		struct host address;
		if (net_entry_parse(arena, pair->key->text, READ_AS_DENIAL, &name, err) < 0)
			return blame_field(pair->key, key->name, err);
		if (name.kind != ENTRY_NAME || strchr(name.text, ':') ||
		    host_is_localhost(&name.host))
			return fail_at(
				pair->key, err,
				"network.hosts: '%s' must be a plain name, other than localhost",
				pair->key->text);
		vec_each(earlier, (fixed_host_list *)field)
			if (text_equal(earlier->name.text, name.host.text))
				return fail_at(pair->key, err, "network.hosts: '%s' is repeated",
					       name.host.text);
		if (!host_parse_text(pair->value->text, &address) || !address.is_address)
			return fail_at(pair->value, err, "network.hosts: %s needs an IP address",
				       name.host.text);
		if (check_dialable(&address, err) < 0)
			return blame_field(pair->value, key->name, err);
		vec_push(arena, (fixed_host_list *)field,
			 (struct fixed_host){ name.host, address.address });
	}
	return 0;
}

static json_t *show_hosts(const struct key *key, const void *field)
{
	json_t *object = json_object();
	vec_each(fixed, (const fixed_host_list *)field)
		json_put(object, fixed->name.text, json_text(host_from_ip(&fixed->address).text));
	return object;
}

const struct key_type type_hosts = {
	"mapping", read_hosts, show_hosts,
	"{\"type\":\"object\",\"additionalProperties\":{\"type\":\"string\"}}",
	.blames_itself = true
};

static const char *percent_decoded(struct arena *arena, const char *text)
{
	char *decoded = arena_strdup(arena, text), *out = decoded;
	for (; *text; text++) {
		bool escaped = *text == '%' && strspn(text + 1, DIGITS "abcdefABCDEF") >= 2;
		*out++ = (char)(escaped ? strtol((char[]){ text[1], text[2], '\0' }, NULL, 16)
					: *text);
		text += escaped ? 2 : 0;
	}
	*out = '\0';
	return decoded;
}

/* No message here may repeat the text, which can hold a password. */
READER(read_parent)
{
	static const char scheme[] = "http://";
	struct parent_proxy *parent = field;
	if (expect_text(node, err) < 0)
		return -1;
	bool has_scheme = strncasecmp(node->text, scheme, strlen(scheme)) == 0;
	char *text = arena_strdup(arena, node->text + (has_scheme ? strlen(scheme) : 0)),
	     *at = strrchr(text, '@');
	char *authority = at ? at + 1 : text;
	if (!has_scheme && strstr(text, "://"))
		return fail(err, "only an http:// proxy is supported");
	if (at) {
		*at = '\0';
		parent->user = percent_decoded(arena, strsep(&text, ":"));
		parent->password = percent_decoded(arena, text ? text : "");
		if (text)
			explicit_bzero(text, strlen(text));
	}
	if (text_ends(authority, "/"))
		authority[strlen(authority) - 1] = '\0';
	parent->url = node->text;
	parent->is_from_file = node->origin->is_file;
	parent->port = 80;
	if (strlen(node->text) > 4096 ||
	    !authority_parse(slice_of_text(authority), &parent->host, &parent->port))
		return fail(err, "write it as http://[USER:PASSWORD@]HOST:PORT");
	return check_dialable(&parent->host, err);
}

void parent_proxy_forget(const struct parent_proxy *parent)
{
	if (!parent->password)
		return;
	explicit_bzero((char *)parent->password, strlen(parent->password));
	explicit_bzero((char *)parent->url, strlen(parent->url));
}

static json_t *show_parent(const struct key *key, const void *field)
{
	const struct parent_proxy *parent = field;
	return parent->port ? json_sprintf("http://%s%s", parent->user ? "[redacted]@" : "",
					   authority_format(&parent->host, parent->port).text)
			    : NULL;
}

const struct key_type type_parent = { "URL", read_parent, show_parent,
				      .schema = "{\"type\":\"string\"}" };

READER(read_command_word)
{
	struct host_command *command = field;
	command->source = command->source ? command->source : node;
	vec_push(arena, &command->argv, node->text);
	return expect_text(node, err);
}

static json_t *show_command(const struct key *key, const void *field)
{
	const struct host_command *command = field;
	return json_texts(command->argv.at, command->argv.len);
}

const struct key_type type_command = { "argv list",     read_command_word,
				       show_command,    "{\"type\":\"string\"}",
				       .is_list = true, .is_of_words = true };
