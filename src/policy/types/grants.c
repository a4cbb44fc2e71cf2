/* The kinds of value that let something in: mounts and variables. */
#include "base/text.h"
#include "base/units.h"
#include "policy/keys.h"

enum {
	MAX_MOUNTS = 256
};

static int check_field(const struct node *name, const char *const *fields, struct error *err)
{
	struct spelling spelling = { .word = name->text };
	spelling_consider(&spelling, "reason");
	spelling_consider(&spelling, "until");
	for (; *fields; fields++)
		spelling_consider(&spelling, *fields);
	if (!spelling.nearest)
		return fail_at(name, err, "unknown key '%s'", name->text);
	if (!text_equal(spelling.nearest, name->text))
		return fail_at(name, err, "unknown key '%s'; did you mean '%s'?", name->text,
			       spelling.nearest);
	return 0;
}

int blame_field(const struct node *node, const char *name, struct error *err)
{
	error_prefix(err, "%s", name);
	return node_blame(node, err);
}

static int read_fields(const struct node *node, const char *const *fields, bool may_nest,
		       struct grant *grant, struct error *err)
{
	*grant = (struct grant){ .source = node };
	vec_each(pair, &node->pairs) {
		if (check_field(pair->key, fields, err) < 0)
			return -1;
		bool is_single = !may_nest || text_equal(pair->key->text, "reason") ||
				 text_equal(pair->key->text, "until");
		if (is_single && expect_text(pair->value, err) < 0)
			return blame_field(pair->value, pair->key->text, err);
	}
	const struct node *reason = node_get(node, "reason"), *until = node_get(node, "until");
	grant->reason = reason ? reason->text : NULL;
	if (until && parse_moment(until->text, &grant->until, err) < 0)
		return blame_field(until, "until", err);
	if (until && grant->until <= wall_clock_ms())
		return fail_at(until, err, "this grant ran out (until: %s); renew it or remove it",
			       until->text);
	return 0;
}

int read_grant(const struct node *node, const char *const *fields, struct grant *grant,
	       struct error *err)
{
	return read_fields(node, fields, false, grant, err);
}

int read_nested_grant(const struct node *node, const char *const *fields, struct grant *grant,
		      struct error *err)
{
	return read_fields(node, fields, true, grant, err);
}

void show_grant(json_t *object, const struct grant *grant)
{
	if (grant->reason)
		json_put(object, "reason", json_text(grant->reason));
	if (grant->until)
		json_put(object, "until", json_text(format_moment(grant->until).text));
}

/* PATH[:AT][:rw|:private] */
static int read_short_mount(struct arena *arena, const struct node *node, struct mount *mount,
			    struct error *err)
{
	char *text = arena_strdup(arena, node->text);
	mount->write = text_ends(text, ":rw");
	mount->is_private = text_ends(text, ":private");
	if (mount->write || mount->is_private || text_ends(text, ":ro"))
		*strrchr(text, ':') = '\0';
	char *at = strchr(text, ':');
	if (at)
		*at++ = '\0';
	if (at && (strchr(at, ':') || at[0] != '/'))
		return fail(
			err,
			"'%s' is not PATH[:AT][:rw|:private], where AT starts with /; for a path "
			"with a colon, write {path: ...}",
			node->text);
	if (read_host_path(arena, node->origin->base, text, &mount->path, err) < 0)
		return -1;
	return at ? read_inside_path(arena, at, &mount->at, err) : 0;
}

static int read_long_mount(struct arena *arena, const struct node *node, struct mount *mount,
			   struct error *err)
{
	static const char *const fields[] = { "path", "at", "write", "private", NULL };
	if (read_grant(node, fields, &mount->grant, err) < 0)
		return -1;
	const struct node *path = node_get(node, "path"), *at = node_get(node, "at");
	const struct node *write = node_get(node, "write"), *private = node_get(node, "private");
	if (!path)
		return fail_at(node, err, "a mount needs a path");
	if (read_host_path(arena, path->origin->base, path->text, &mount->path, err) < 0)
		return blame_field(path, "path", err);
	if (at && read_inside_path(arena, at->text, &mount->at, err) < 0)
		return blame_field(at, "at", err);
	if (write && read_flag(write, &mount->write, err) < 0)
		return blame_field(write, "write", err);
	if (private && read_flag(private, &mount->is_private, err) < 0)
		return blame_field(private, "private", err);
	if (mount->write && mount->is_private)
		return fail_at(
			node, err,
			"`write` changes the host's files and `private` never does; keep one");
	return 0;
}

static int read_mount(struct arena *arena, const struct key *key, const struct node *node,
		      void *field, struct error *err)
{
	mount_list *mounts = field;
	struct mount mount = { .grant.source = node };
	if (mounts->len == MAX_MOUNTS)
		return fail_at(node, err, "a policy may have at most %d mounts", MAX_MOUNTS);
	if (node->kind == NODE_MAP) {
		if (read_long_mount(arena, node, &mount, err) < 0)
			return -1;
	} else if (expect_text(node, err) < 0 || read_short_mount(arena, node, &mount, err) < 0) {
		return blame_field(node, key->name, err);
	}
	if (!mount.at)
		mount.at = mount.path;
	vec_push(arena, mounts, mount);
	return 0;
}

static json_t *show_mounts(const struct key *key, const void *field)
{
	json_t *array = json_array();
	vec_each(mount, (const mount_list *)field) {
		json_t *object = json_pack("{sososb}", "path", json_text(mount->path), "at",
					   json_text(mount->at), "write", mount->write);
		if (mount->is_private)
			json_put(object, "private", json_true());
		show_grant(object, &mount->grant);
		json_push(array, object);
	}
	return array;
}

const struct key_type type_mounts = {
	"list of mounts",
	read_mount,
	show_mounts,
	"{\"type\":[\"string\",\"object\"],\"required\":[\"path\"],\"additionalProperties\":false,"
	"\"properties\":{\"path\":{\"type\":\"string\"},\"at\":{\"type\":\"string\"},"
	"\"write\":{\"type\":\"boolean\"},\"private\":{\"type\":\"boolean\"}," GRANT_SCHEMA "}}",
	.is_list = true,
	.blames_itself = true,
};

static int read_env(struct arena *arena, const struct key *key, const struct node *node,
		    void *field, struct error *err)
{
	if (node->kind != NODE_MAP)
		return fail_at(node, err, "env: expected a mapping like {CI: \"1\"}, found %s",
			       node_kind_name(node));
	vec_each(pair, &node->pairs) {
		const char *name = pair->key->text;
		if (!text_only(name, ALPHANUMERIC "_.-") || strchr(DIGITS, name[0]))
			return fail_at(pair->key, err, "env: '%.*s' is not a variable's name",
				       (int)strcspn(name, "=") + 1, name);
		bool passed = pair->value->kind == NODE_NULL;
		if (!passed && expect_text(pair->value, err) < 0)
			return blame_field(pair->value, arena_printf(arena, "env.%s", name), err);
		vec_push(arena, (variable_list *)field,
			 (struct variable){ name, passed ? NULL : pair->value->text });
	}
	return 0;
}

static json_t *show_env(const struct key *key, const void *field)
{
	json_t *object = json_object();
	vec_each(variable, (const variable_list *)field)
		json_put(object, variable->name, json_text(variable->value));
	return object;
}

const struct key_type type_env = {
	"mapping",
	read_env,
	show_env,
	"{\"type\":\"object\",\"additionalProperties\":"
	"{\"type\":[\"string\",\"number\",\"boolean\",\"null\"]}}",
	.blames_itself = true,
};

READER(read_toolchains)
{
	struct toolchain_choice *choice = field;
	size_t count = node->kind == NODE_LIST ? node->items.len : 1;
	bool is_auto = node->kind == NODE_TEXT && text_equal(node->text, "auto");
	*choice = (struct toolchain_choice){ is_auto ? UINT32_MAX : 0, is_auto };
	for (size_t i = 0; i < count && !is_auto; i++) {
		int kind = 0;
		if (type_choice.read(arena, &(struct key){ .choices = toolchain_names },
				     node->kind == NODE_LIST ? node->items.at[i] : node, &kind,
				     err) < 0)
			return -1;
		choice->kinds |= 1U << kind;
	}
	return 0;
}

static json_t *show_toolchains(const struct key *key, const void *field)
{
	const struct toolchain_choice *choice = field;
	if (choice->is_auto)
		return json_text("auto");
	json_t *names = json_array();
	for (unsigned kind = 0; toolchain_names[kind]; kind++)
		if (choice->kinds >> kind & 1)
			json_push(names, json_text(toolchain_names[kind]));
	return names;
}

const struct key_type type_toolchains = {
	"`auto`, or a list of names", read_toolchains, show_toolchains,
	.schema = "{\"type\":[\"string\",\"array\"],\"items\":{\"type\":\"string\"}}"
};
