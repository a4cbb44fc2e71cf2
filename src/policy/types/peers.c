/* Reading and showing `peers`, and the lists of names that `self` has too. */
#include "policy/peers.h"

#include "base/text.h"
#include "base/units.h"
#include "policy/keys.h"

#define NAME_SCHEMA "{\"type\":\"string\",\"pattern\":\"^[A-Za-z0-9][A-Za-z0-9._-]*$\"}"
#define NAMES_SCHEMA "{\"anyOf\":[{\"type\":\"array\",\"items\":" NAME_SCHEMA "}," NAME_SCHEMA "]}"

static int check_host_name(const char *text, size_t longest, struct error *err)
{
	struct host host;
	if (strlen(text) > longest || !text_only(text, ALPHANUMERIC "._-") ||
	    strchr("._-", text[0]) || text_ends(text, ".") || !host_parse_text(text, &host) ||
	    host.is_address || host_is_localhost(&host))
		return fail(err,
			    "'%s' cannot be a host's name here: that has 1 to %zu letters, digits, "
			    "dots, dashes or underscores, and is neither an address nor localhost",
			    text, longest);
	return 0;
}

READER(read_member_name)
{
	*(const char **)field = node->text;
	return expect_text(node, err) < 0 ? -1 : check_host_name(node->text, 64, err);
}

static json_t *show_member_name(const struct key *key, const void *field)
{
	return type_text.show(key, field);
}

const struct key_type type_member_name = { "name", read_member_name, show_member_name,
					   .schema = NAME_SCHEMA };

/* The whole list at once, since an empty one differs from none. */
READER(read_names)
{
	struct name_list *list = field;
	size_t count = node->kind == NODE_LIST ? node->items.len : 1;
	if (count > key->most)
		return fail(err, "there may be at most %d names", (int)key->most);
	for (size_t i = 0; i < count; i++) {
		const struct node *item = node->kind == NODE_LIST ? node->items.at[i] : node;
		if (expect_text(item, err) < 0)
			return -1;
		if (key->type == &type_aliases && check_host_name(item->text, 253, err) < 0)
			return -1;
		if (key->type != &type_aliases && !is_plain_name(item->text))
			return fail(err, "a name is " PLAIN_NAME_RULE);
		list_add_once(arena, &list->names, item->text);
	}
	list->stated = true;
	return 0;
}

static json_t *show_names(const struct key *key, const void *field)
{
	const struct name_list *list = field;
	return list->stated ? json_texts(list->names.at, list->names.len) : NULL;
}

const struct key_type type_names = { "list of names", read_names, show_names,
				     .schema = NAMES_SCHEMA };
const struct key_type type_aliases = { "list of names", read_names, show_names,
				       .schema = NAMES_SCHEMA };

#define KEY(field, kind) \
	.name = #field, .type = &type_##kind, .offset = offsetof(struct peer, field)

static const struct key peer_keys[] = {
	{ KEY(image, text) },
	{ KEY(argv, argv) },
	{ KEY(ready, argv) },
	{ KEY(ready_timeout, duration) },
	{ KEY(once, quiet_flag) },
	{ KEY(after, names), .most = MOST_MEMBERS },
	{ KEY(user, user) },
	{ KEY(cwd, inside_path) },
	{ KEY(env, env) },
	{ KEY(writable, flag) },
	{ KEY(folders, folders) },
	{ KEY(mounts, mounts) },
	{ KEY(allow, allow) },
	{ KEY(hostname, member_name) },
	{ KEY(aliases, aliases), .most = MOST_ALIASES },
	{ KEY(networks, names), .most = MOST_NETWORKS },
	{ KEY(limits.memory, size), .least = 4 * MIB },
	{ KEY(limits.cpus, cpus), .least = 10, .most = 4096000 },
	{ KEY(limits.pids, count), .most = MOST_PIDS },
	{ KEY(limits.tmp, size), .least = 64 * KIB },
	{ KEY(limits.disk, size), .least = MIB },
};

static int read_field(struct arena *arena, const struct key *row, const struct node *node,
		      struct peer *peer, struct error *err)
{
	struct key key = *row;
	key.name = arena_printf(arena, "peers.%s.%s", peer->name, row->name);
	bool is_many = key.type->is_list && node->kind == NODE_LIST;
	if (node->kind == NODE_NULL && (key.type->is_list || key.type->blames_itself))
		return 0;
	if (key.type->is_of_words && expect_one_word(node, err) < 0)
		return blame_field(node, key.name, err);
	for (size_t i = 0; i < (is_many ? node->items.len : 1); i++) {
		const struct node *item = is_many ? node->items.at[i] : node;
		if (key.type->read(arena, &key, item, (char *)peer + key.offset, err) < 0)
			return key.type->blames_itself ? -1 : blame_field(item, key.name, err);
	}
	return 0;
}

static int read_fields(struct arena *arena, const struct node *map, const char *prefix,
		       struct peer *peer, struct error *err)
{
	vec_each(pair, &map->pairs) {
		const char *name = arena_printf(arena, "%s%s", prefix, pair->key->text);
		struct spelling spelling = { .word = name };
		const struct key *found = NULL;
		array_each(key, peer_keys) {
			spelling_consider(&spelling, key->name);
			found = text_equal(key->name, name) ? key : found;
		}
		int status;
		if (found && !strchr(pair->key->text, '.'))
			status = read_field(arena, found, pair->value, peer, err);
		else if (text_equal(name, "limits") && pair->value->kind == NODE_MAP)
			status = read_fields(arena, pair->value, "limits.", peer, err);
		else if (text_starts(pair->key->text, "limits"))
			status = fail_at(pair->key, err,
					 "peers.%s: write limits as a mapping, like "
					 "limits: {memory: 1GiB}",
					 peer->name);
		else
			status = fail_at(
				pair->key, err, "unknown key 'peers.%s.%s'%s", peer->name, name,
				spelling.nearest ? arena_printf(arena, "; did you mean '%s'?",
								spelling.nearest)
						 : "");
		if (status < 0)
			return -1;
	}
	return 0;
}

static int check_peer(const struct peer *peer, struct error *err)
{
	if (!peer->image)
		return fail(err, "a peer needs an image, as in {image: \"sha256:...\"}");
	if (peer->once && peer->ready.len)
		return fail(err, "with `once`, its exit counts as ready, so it takes no `ready`");
	vec_each(variable, &peer->env)
		if (!variable->value)
			return fail(err,
				    "env.%s needs a value, since no variable of the host passes to "
				    "a peer",
				    variable->name);
	return 0;
}

READER(read_peers)
{
	if (node->kind != NODE_MAP || node->pairs.len > MOST_PEERS)
		return fail_at(node, err,
			       "peers: expected a mapping from at most %d names to peers",
			       MOST_PEERS);
	vec_each(pair, &node->pairs) {
		struct peer peer = { .source = pair->key, .user = IMAGE_USER, .writable = true };
		if (read_member_name(arena, key, pair->key, (void *)&peer.name, err) < 0)
			return blame_field(pair->key, "peers", err);
		if (read_fields(arena, pair->value, "", &peer, err) < 0)
			return -1;
		if (check_peer(&peer, err) < 0)
			return blame_field(pair->key, arena_printf(arena, "peers.%s", peer.name),
					   err);
		vec_push(arena, (peer_list *)field, peer);
	}
	return 0;
}

/* Puts the value at a name like limits.memory. */
static void put_field(json_t *object, const struct key *key, json_t *value)
{
	const char *dot = strchr(key->name, '.');
	if (dot && !json_object_get(object, "limits"))
		json_put(object, "limits", json_object());
	json_put(dot ? json_object_get(object, "limits") : object, dot ? dot + 1 : key->name,
		 value);
}

static json_t *show_peer(const struct peer *peer)
{
	json_t *object = json_object();
	array_each(key, peer_keys) {
		const void *field = (const char *)peer + key->offset;
		if (key_is_limit(key) && !((const struct limit *)field)->value)
			continue;
		json_auto_t *value = key->type->show(key, field);
		bool is_empty = key->type->is_list
					? !json_array_size(value)
					: json_is_object(value) && !json_object_size(value);
		if (value && !is_empty)
			put_field(object, key, json_incref(value));
	}
	if (!peer->user)
		json_put(object, "user", json_text(SANDBOX_USER));
	return object;
}

static json_t *show_peers(const struct key *key, const void *field)
{
	json_t *all = ((const peer_list *)field)->len ? json_object() : NULL;
	vec_each(peer, (const peer_list *)field)
		json_put(all, peer->name, show_peer(peer));
	return all;
}

static json_t *closed_schema(json_t *properties)
{
	return json_pack("{sssbso}", "type", "object", "additionalProperties", false, "properties",
			 properties);
}

static void complete_schema(json_t *schema)
{
	json_t *properties = json_object();
	array_each(key, peer_keys) {
		json_t *value = must_have(json_loads(key->type->schema, 0, NULL));
		if (key->type->is_list)
			value = json_pack("{s[{s[ss]sO}o]}", "anyOf", "type", "array", "null",
					  "items", value, value);
		put_field(properties, key, value);
	}
	json_put(properties, "limits",
		 closed_schema(json_incref(json_object_get(properties, "limits"))));
	json_t *peer = closed_schema(properties);
	json_put(peer, "required", json_pack("[s]", "image"));
	json_put(schema, "maxProperties", json_integer(MOST_PEERS));
	json_put(schema, "additionalProperties", peer);
}

const struct key_type type_peers = { "mapping",
				     read_peers,
				     show_peers,
				     "{\"type\":[\"object\",\"null\"]}",
				     .complete_schema = complete_schema,
				     .blames_itself = true };
