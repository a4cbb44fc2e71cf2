/* Volumes, binds and tmpfs. */
#include "base/text.h"
#include "compose/reader.h"

#define OF_THE_HOST "a volume is a folder of its service's root, and nothing of the host's"

static void add_bind(struct reader *reader, const struct node *node, const char *source,
		     const char *at, bool is_read_only)
{
	const char *path = host_path_of(reader, node, source);
	if (path && text_ends(path, ".sock"))
		refuse(reader, node, "%s: no socket of the host goes into a sandbox", path);
	else if (path)
		vec_push(reader->arena, &reader->service->binds,
			 (struct bind){ node, path, at, is_read_only });
}

static void add_volume(struct reader *reader, const struct node *node, const char *name,
		       const char *at, bool is_read_only)
{
	if (is_read_only)
		announce(reader, node, "%s is writable, as all of the root is", at);
	vec_push(reader->arena, &reader->service->volumes, (struct volume){ node, name, at });
}

static void add_tmpfs(struct reader *reader, const struct node *node, const char *at)
{
	announce(reader, node,
		 "%s is a folder of the throw-away root, with the image's files in it and no size "
		 "of its own",
		 at);
	add_volume(reader, node, NULL, at, false);
}

static bool asks_read_only(struct reader *reader, const struct node *node, char *modes)
{
	static const char *const same[] = { "rw",        "z",          "Z",       "cached",
					    "delegated", "consistent", "private", "rprivate" };
	bool is_read_only = false;
	while (modes) {
		const char *mode = strsep(&modes, ",");
		if (text_equal(mode, "ro"))
			is_read_only = true;
		else if (!array_any(known, same, text_equal(*known, mode)))
			refuse(reader, node, "the mode '%s' is not supported", mode);
	}
	return is_read_only;
}

/* [SOURCE:]TARGET[:MODES] */
static void read_short_volume(struct reader *reader, const struct node *node)
{
	const char *text = text_of(reader, node);
	if (!text)
		return;
	char *rest = arena_strdup(reader->arena, text);
	const char *source = strchr(rest, ':') ? strsep(&rest, ":") : NULL;
	const char *target = strsep(&rest, ":");
	if (!*target || (source && !*source)) {
		refuse(reader, node, "'%s' gives '%s', which lacks a path", node->text, text);
		return;
	}
	const char *at = inside_path_of(reader, node, target);
	bool is_read_only = asks_read_only(reader, node, rest);
	if (at && source && strchr("./~", source[0]))
		add_bind(reader, node, source, at, is_read_only);
	else if (at)
		add_volume(reader, node, source, at, is_read_only);
}

static void read_bind_options(struct reader *reader, const struct node *node)
{
	static const struct field fields[] = { { "create_host_path" },
					       { "selinux" },
					       { "propagation",
						 .refusal = "no mount crosses the boundary",
						 .harmless = "private rprivate" },
					       { 0 } };
	read_fields(reader, node, fields);
}

static void read_volume_options(struct reader *reader, const struct node *node)
{
	static const struct field fields[] = { { "nocopy", .notice = "the image's files there stay",
						 .harmless = "false" },
					       { "subpath", .refusal = OF_THE_HOST },
					       { 0 } };
	read_fields(reader, node, fields);
}

static void read_long_volume(struct reader *reader, const struct node *node)
{
	static const struct field fields[] = { { "type" },
					       { "source" },
					       { "target" },
					       { "read_only" },
					       { "consistency" },
					       { "tmpfs" }, /* add_tmpfs announces it */
					       { "bind", read_bind_options },
					       { "volume", read_volume_options },
					       { 0 } };
	read_fields(reader, node, fields);
	const char *type = word_of(reader, node_get(node, "type"));
	const char *source = word_of(reader, node_get(node, "source"));
	const char *at = inside_path_of(reader, node, word_of(reader, node_get(node, "target")));
	bool is_read_only = flag_of(reader, node_get(node, "read_only"));
	if (!type || !at)
		refuse(reader, node, "it needs a type and a target");
	else if (text_equal(type, "bind") && source)
		add_bind(reader, node, source, at, is_read_only);
	else if (text_equal(type, "volume"))
		add_volume(reader, node, source, at, is_read_only);
	else if (text_equal(type, "tmpfs"))
		add_tmpfs(reader, node, at);
	else
		refuse(reader, node, "the type must be volume, tmpfs, or bind with a source");
}

static void read_volume(struct reader *reader, const struct node *node)
{
	(node->kind == NODE_MAP ? read_long_volume : read_short_volume)(reader, node);
}

void read_volumes(struct reader *reader, const struct node *node)
{
	read_each(reader, node, read_volume);
}

static void read_one_tmpfs(struct reader *reader, const struct node *node)
{
	const char *text = word_of(reader, node);
	const char *at = inside_path_of(
		reader, node, text ? arena_strndup(reader->arena, text, strcspn(text, ":")) : NULL);
	if (at)
		add_tmpfs(reader, node, at);
}

void read_tmpfs(struct reader *reader, const struct node *node)
{
	read_each(reader, node, read_one_tmpfs);
}

void read_declared_volumes(struct reader *reader, const struct node *node)
{
	static const struct field fields[] = {
		{ "labels" },
		{ "name", .notice = "a volume starts anew with each run, whatever its name" },
		{ "driver", .refusal = OF_THE_HOST, .harmless = "local" },
		{ "driver_opts", .refusal = OF_THE_HOST },
		{ "external", .refusal = OF_THE_HOST, .harmless = "false" },
		{ 0 }
	};
	if (!is_kind(reader, node, NODE_MAP))
		return;
	vec_each(pair, &node->pairs) {
		read_fields(reader, pair->value, fields);
		vec_push(reader->arena, &reader->volumes, (struct declared){ pair->key->text });
	}
}
