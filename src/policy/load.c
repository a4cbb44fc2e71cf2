/* From a file and flags to a policy: one document, read through the key table. */
#include <sodium.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/keys.h"

struct loader {
	struct arena *arena;
	const char *current; /* folder */
	struct policy *policy;
	struct node *root;
	struct error *err;
	string_list set; /* the keys that --set has named */
};

static const struct origin *new_origin(struct arena *arena, struct origin origin)
{
	return memcpy(arena_alloc(arena, sizeof origin), &origin, sizeof origin);
}

static int read_policy_file(struct loader *loader, const char *name)
{
	struct arena *arena = loader->arena;
	struct error *err = loader->err;
	auto_buf struct buf text = { 0 };
	auto_close int fd = open(name, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	/* It can hold a password, and a buffer that grows leaves copies behind. */
	buf_reserve(&text, 100 << 10);
	if (fd < 0 || read_all(fd, POLICY_MAX_BYTES, &text) < 0)
		return errno == EFBIG ? fail(err, "%s: a policy may be at most 1 MiB", name)
				      : fail_errno(err, "cannot read the policy %s", name);
	uint8_t digest[crypto_hash_sha256_BYTES];
	crypto_hash_sha256(digest, slice_of(&text).ptr, text.len);
	sodium_bin2hex(loader->policy->file_sha256, sizeof loader->policy->file_sha256, digest,
		       sizeof digest);

	/* A policy that comes through a pipe has no folder of its own. */
	const char *file = name[0] == '/' ? name : path_join(arena, loader->current, name);
	bool streamed = text_starts(file, "/dev/fd/") || text_starts(file, "/proc/") ||
			text_equal(file, "/dev/stdin");
	const char *base =
		streamed ? loader->current : path_real_so_far(arena, path_parent(arena, file));
	loader->policy->file = streamed ? NULL : file;
	struct node *root =
		node_parse(arena, new_origin(arena, (struct origin){ name, base, true }),
			   slice_of(&text), err);
	explicit_bzero(text.data, text.len);
	if (!root)
		return -1;
	if (root->kind != NODE_MAP && root->kind != NODE_NULL)
		return fail_at(root, err, "a policy is a mapping of keys like 'limits:', not %s",
			       node_kind_name(root));
	if (root->kind == NODE_MAP)
		loader->root = root;
	else if (!text_equal(file, "/dev/null"))
		say("the policy %s is empty, so the defaults apply", name);
	return 0;
}

/* The child at name, private to this parent and of the given kind, made if it is missing. */
static struct node *own_child(struct loader *loader, struct node *parent, const char *name,
			      enum node_kind kind, const struct origin *origin)
{
	struct node *child = node_get(parent, name);
	if (child && kind == NODE_LIST && (child->kind == NODE_TEXT || child->kind == NODE_MAP))
		child = node_list_of_one(loader->arena, child);
	if (child && child->kind != kind && child->kind != NODE_NULL)
		return fail_null(loader->err, "%s: '%s' is %s, so nothing can be added to it",
				 origin->name, name, node_kind_name(child));
	child = child && child->kind == kind ? node_unshare(loader->arena, child)
					     : node_new(loader->arena, origin, kind);
	node_put(loader->arena, parent, name, child);
	return child;
}

static int store(struct loader *loader, const char *dotted, struct node *value, bool append)
{
	char *rest = arena_strdup(loader->arena, dotted);
	struct node *parent = loader->root;
	const char *name = strsep(&rest, ".");
	/* Below the second level, dots belong to the name: a variable's, or a host's. */
	for (int depth = 1; rest && parent; depth++) {
		bool free_form =
			text_equal(name, "env") || (depth == 2 && !text_starts(dotted, "agent.") &&
						    !text_starts(dotted, "peers."));
		parent = own_child(loader, parent, name, NODE_MAP, value->origin);
		name = strsep(&rest, free_form ? "" : ".");
	}
	if (parent && append)
		parent = own_child(loader, parent, name, NODE_LIST, value->origin);
	if (!parent)
		return -1;
	if (append)
		vec_push(loader->arena, &parent->items, value);
	else
		node_put(loader->arena, parent, name, value);
	return 0;
}

static const struct key_type *type_of(const char *name)
{
	for (size_t i = 0; i < policy_key_count; i++)
		if (text_equal(policy_keys[i].name, name))
			return policy_keys[i].type;
	return NULL;
}

/* Who gives two patterns to hide in two flags means both. */
static int store_set(struct loader *loader, const char *name, struct node *value)
{
	const struct key_type *type = value->kind == NODE_TEXT ? type_of(name) : NULL;
	if (type && type->is_of_words && expect_one_word(value, loader->err) < 0)
		return blame_field(value, name, loader->err);
	bool adds = type && type->is_list && list_has(&loader->set, name);
	vec_push(loader->arena, &loader->set, name);
	return store(loader, name, value, adds);
}

static int apply_override(struct loader *loader, const struct override *override)
{
	struct arena *arena = loader->arena;
	const char *base = override->base ? override->base : loader->current;
	const struct origin *origin =
		new_origin(arena, (struct origin){ override->flag, base, false });
	const char *equals = strchrnul(override->value, '=');
	const char *name =
		arena_strndup(arena, override->value, (size_t)(equals - override->value));
	struct node *value;

	switch (override->kind) {
	case OVERRIDE_SET:
		if (!*equals || !*name)
			return fail(loader->err,
				    "--set takes KEY=VALUE, like --set limits.tmp=2GiB");
		/* To YAML a leading * is an alias, and here there is nothing that it could name. */
		value = equals[1] == '*'
				? node_new_text(arena, origin, equals + 1)
				: node_parse(arena, origin, slice_of_text(equals + 1), loader->err);
		return value ? store_set(loader, name, value) : -1;
	case OVERRIDE_ENV:
		value = *equals ? node_new_text(arena, origin, equals + 1)
				: node_new(arena, origin, NODE_NULL);
		return store(loader, arena_printf(arena, "env.%s", name), value, false);
	default:
		return store(loader, override->key, node_new_text(arena, origin, override->value),
			     override->kind == OVERRIDE_APPEND);
	}
}

static int read_one(struct loader *loader, const struct key *key, const struct node *node)
{
	void *field = (char *)loader->policy + key->offset;
	if (key->type->read(loader->arena, key, node, field, loader->err) == 0)
		return 0;
	if (key->type->blames_itself)
		return -1;
	error_prefix(loader->err, "%s", key->name);
	return node_blame(node, loader->err);
}

/* In full while there is room, then by line or by name, and at last only by their number. */
static void add_item_error(const struct node *item, const struct error *fault, size_t *unnamed,
			   struct error *err)
{
	size_t used = strlen(err->text), room = sizeof err->text - 64;
	if (used + strlen(fault->text) < room / 3)
		error_append(err, "and %s", fault->text);
	else if (used + 64 >= room)
		++*unnamed;
	else if (item->origin->is_file)
		error_append(err, "line %zu:%zu", item->line, item->column);
	else
		error_append(err, "'%.60s'", strchr(item->text, '@') ? "...@..." : item->text);
}

/* A pasted list is mended in one go, so every bad item is named. */
static int read_items(struct loader *loader, const struct key *key, const struct node *list)
{
	struct error all;
	size_t bad = 0, unnamed = 0;
	vec_each(item, &list->items) {
		if (read_one(loader, key, *item) == 0)
			continue;
		if (bad++)
			add_item_error(*item, loader->err, &unnamed, &all);
		else
			all = *loader->err;
	}
	if (!bad)
		return 0;
	*loader->err = all;
	if (unnamed)
		error_append(loader->err, "and %zu more", unnamed);
	return -1;
}

static int read_key(struct loader *loader, const struct key *key, struct pair *pair)
{
	const struct node *node = pair->value;
	/* A list whose items are all commented out is still a list. */
	if (node->kind == NODE_NULL && (key->type->is_list || key->type->blames_itself))
		return 0;
	if (!key->type->is_list)
		return read_one(loader, key, node);
	if (key->type->is_of_words && expect_one_word(node, loader->err) < 0)
		return blame_field(node, key->name, loader->err);
	/* The document itself is changed, since later checks go through its items. */
	if (node->kind != NODE_LIST)
		pair->value = node_list_of_one(loader->arena, pair->value);
	return read_items(loader, key, pair->value);
}

static int fail_unknown(struct loader *loader, const struct node *name, const char *prefix)
{
	struct spelling spelling = { .word = name->text };
	const char *elsewhere = NULL;
	for (const struct key *key = policy_keys; key < policy_keys + policy_key_count; key++) {
		const char *dot = strrchr(key->name, '.');
		if (text_equal(key->name, name->text) && dot)
			return fail_at(name, loader->err,
				       "write '%s' as '%s:' indented under '%.*s:'", name->text,
				       dot + 1, (int)(dot - key->name), key->name);
		if (!elsewhere && text_equal(dot ? dot + 1 : key->name, name->text))
			elsewhere = key->name;
		if (text_starts(key->name, prefix)) {
			const char *sibling = key->name + strlen(prefix);
			spelling_consider(&spelling, arena_strndup(loader->arena, sibling,
								   strcspn(sibling, ".")));
		}
	}
	if (!elsewhere && !spelling.nearest)
		return fail_at(name, loader->err,
			       "unknown key '%s%s'; `cordon check --keys` lists the keys", prefix,
			       name->text);
	return fail_at(name, loader->err, "unknown key '%s%s'; did you mean '%s%s'?", prefix,
		       name->text, elsewhere ? "" : prefix,
		       elsewhere ? elsewhere : spelling.nearest);
}

static int read_section(struct loader *loader, const struct node *section, const char *prefix)
{
	vec_each(pair, &section->pairs) {
		const char *name = arena_printf(loader->arena, "%s%s", prefix, pair->key->text);
		const char *inner = arena_printf(loader->arena, "%s.", name);
		const struct key *key = policy_keys, *end = policy_keys + policy_key_count;
		while (key < end && !text_equal(key->name, name) && !text_starts(key->name, inner))
			key++;

		int status;
		if (key == end || strchr(pair->key->text, '.'))
			status = fail_unknown(loader, pair->key, prefix);
		else if (text_equal(key->name, name))
			status = read_key(loader, key, pair);
		else if (pair->value->kind == NODE_MAP || pair->value->kind == NODE_NULL)
			status = read_section(loader, pair->value, inner);
		else
			status = fail_at(pair->value, loader->err,
					 "%s: expected a mapping with keys like '%s', found %s",
					 name, key->name + strlen(inner),
					 node_kind_name(pair->value));
		if (status < 0)
			return -1;
	}
	return 0;
}

static const char *default_for(const struct policy_source *source, const struct policy *policy,
			       const struct key *key)
{
	if (policy->agent.is_stated && text_equal(key->name, "trust"))
		return trust_names[TRUST_GENERATED];
	if (source->default_trust && text_equal(key->name, "trust"))
		return source->default_trust;
	if (source->default_timeout && text_equal(key->name, "limits.timeout"))
		return source->default_timeout;
	const char *const of_workspace[][2] = { { "workspace.path", source->default_path },
						{ "workspace.at", source->default_at },
						{ "workspace.mode", source->default_mode } };
	array_each(row, of_workspace)
		if ((*row)[1] && text_equal(key->name, (*row)[0]))
			return (*row)[1];
	return key->fallback;
}

static const struct origin defaults = { .base = "/" };

static int read_document(struct loader *loader, const struct policy_source *source)
{
	loader->root = node_new(loader->arena, &defaults, NODE_MAP);
	if (!(loader->current = path_current(loader->arena)))
		return fail_errno(loader->err, "cannot find the current folder");
	if (source->file && read_policy_file(loader, source->file) < 0)
		return -1;
	/* --set replaces a key, so it goes before the flags that add to one. */
	for (int adding = 0; adding <= 1; adding++) {
		vec_each(override, &source->overrides) {
			bool adds =
				override->kind == OVERRIDE_APPEND || override->kind == OVERRIDE_ENV;
			if (adds == adding && apply_override(loader, override) < 0)
				return -1;
		}
	}
	return 0;
}

static int read_default(struct loader *loader, const struct policy_source *source,
			const struct key *key)
{
	const char *fallback = default_for(source, loader->policy, key);
	return fallback ? read_one(loader, key, node_new_text(loader->arena, &defaults, fallback))
			: 0;
}

static int read_terms(struct loader loader, const struct policy_source *source,
		      struct policy *terms)
{
	static const char *const names[] = { "env",
					     "mounts",
					     "limits.",
					     "network.hosts",
					     "workspace.path",
					     "workspace.mode",
					     "workspace.hide",
					     "task.never_touch" };
	*terms = (struct policy){ .document = loader.root };
	loader.policy = terms;
	for (const struct key *key = policy_keys; key < policy_keys + policy_key_count; key++) {
		struct pair pair = { .value = (struct node *)policy_node(loader.root, key->name) };
		if (array_any(name, names, text_starts(key->name, *name)) &&
		    (pair.value ? read_key(&loader, key, &pair)
				: read_default(&loader, source, key)) < 0)
			return -1;
	}
	return 0;
}

int policy_load_terms(struct arena *arena, const struct policy_source *source, struct policy *terms,
		      struct error *err)
{
	struct loader loader = { .arena = arena, .policy = terms, .err = err };
	return read_document(&loader, source) < 0 ? -1 : read_terms(loader, source, terms);
}

int policy_load(struct arena *arena, runtime_table runtimes, const struct policy_source *source,
		struct policy *policy, struct error *err)
{
	struct loader loader = { .arena = arena, .policy = policy, .err = err };
	struct policy terms;
	*policy = (struct policy){ .image.fail_on = SEVERITY_UNSTATED,
				   .model.provider = PROVIDER_NONE,
				   .agent.kind = AGENT_UNSTATED,
				   .agent.monitor.on_flag = ON_FLAG_UNSTATED };
	if (read_document(&loader, source) < 0 ||
	    (source->amend && (read_terms(loader, source, &terms) < 0 ||
			       source->amend(arena, source->amendment, &terms, loader.root,
					     &policy->amended_from, err) < 0)))
		return -1;
	policy->document = loader.root;
	policy->workspace.mode = WORKSPACE_UNSTATED;
	policy->agent.is_stated = source->is_for_agent || node_get(loader.root, "agent");
	for (const struct key *key = policy_keys; key < policy_keys + policy_key_count; key++)
		if (read_default(&loader, source, key) < 0)
			return -1;
	if (read_section(&loader, loader.root, "") < 0 ||
	    complete_tier(runtimes, loader.root, policy, err) < 0)
		return -1;
	return policy_complete(arena, loader.root, policy, err);
}
