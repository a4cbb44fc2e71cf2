/* The top level of a Compose file, and the files that it includes. */
#include "base/path.h"
#include "base/text.h"
#include "compose/reader.h"

static bool is_enabled(struct reader *reader, const struct node *service)
{
	const char *enabled = variables_get(&reader->variables, "COMPOSE_PROFILES");
	reader->key = "profiles";
	string_list profiles = texts_of(reader, node_get(service, "profiles"));
	reader->key = "";
	for (char *rest = arena_strdup(reader->arena, enabled ? enabled : ""); rest;) {
		const char *name = strsep(&rest, ", ");
		if (text_equal(name, "*") || list_has(&profiles, name))
			return true;
	}
	return !profiles.len;
}

static void add_service(struct reader *reader, const struct pair *pair)
{
	struct project *project = reader->project;
	struct compose_service service = { .place = pair->key, .name = pair->key->text };
	reader->key = "services";
	if (!is_plain_name(service.name)) {
		refuse(reader, pair->key, "a service's name is " PLAIN_NAME_RULE);
	} else if (project_service(project, service.name)) {
		refuse(reader, pair->key, "an included file has the service %s too", service.name);
	} else if (!is_enabled(reader, pair->value)) {
		vec_push(reader->arena, &project->disabled, service.name);
	} else if (project->services.len == COMPOSE_MAX_SERVICES) {
		refuse(reader, pair->key, "there may be at most %d services", COMPOSE_MAX_SERVICES);
	} else {
		reader->service = &service;
		read_service(reader, pair->value);
		reader->service = NULL;
		vec_push(reader->arena, &project->services, service);
	}
}

static void read_services(struct reader *reader, const struct node *node)
{
	if (is_kind(reader, node, NODE_MAP))
		vec_each(pair, &node->pairs)
			add_service(reader, pair);
}

static field_reader read_includes;

static const struct field top_fields[] = { { "include", read_includes },
					   { "services", read_services },
					   { "networks", read_declared_networks },
					   { "volumes", read_declared_volumes },
					   { "name" },
					   { "version" },
					   /* A service that uses one is refused. */
					   { "configs" },
					   { "secrets" },
					   { 0 } };

/* Each file has its own folder and .env, whose variables yield to those that it is given. */
static void read_document(struct reader *reader, const struct origin *origin, struct slice text)
{
	const struct reader outer = *reader;
	variable_list own = { 0 };
	struct error err;
	const struct node *root = node_parse(reader->arena, origin, text, &err);
	if (!root) {
		refuse(reader, NULL, "%s", err.text);
		reader->lacks_file = true;
		return;
	}
	reader->folder = origin->base;
	reader->key = "";
	load_variables(reader, NULL, path_join(reader->arena, origin->base, ".env"), true, &own);
	vec_each(variable, &outer.variables)
		if (!variables_put(reader->arena, &own, variable->name, variable->value))
			refuse(reader, root, "there may be at most %d variables",
			       COMPOSE_MAX_ITEMS);
	reader->variables = own;
	read_fields(reader, root, top_fields);
	reader->folder = outer.folder;
	reader->key = outer.key;
	reader->variables = outer.variables;
}

static const struct origin *origin_of(struct arena *arena, const char *name, const char *path)
{
	struct origin *origin = arena_alloc(arena, sizeof *origin);
	*origin = (struct origin){ name, path_clean(arena, path, ".."), true, "Compose file" };
	return origin;
}

bool project_may_use(struct arena *arena, const struct compose_input *input, const char *path)
{
	return path_within(path_clean(arena, input->path, ".."), path) ||
	       (input->granted && path_within(input->granted, path));
}

static void include_file(struct reader *reader, const struct node *node)
{
	auto_buf struct buf text = { 0 };
	const char *path = host_path_of(reader, node, word_of(reader, node));
	/* Two files may well include a third. */
	if (!path || list_has(&reader->included, path))
		return;
	size_t known = reader->included.len;
	if (!project_may_use(reader->arena, reader->input, path)) {
		refuse(reader, node,
		       "%s is outside the file's folder; -w DIR grants a folder that holds it",
		       path);
	} else if (load_file(reader, node, path, false, &text)) {
		vec_push(reader->arena, &reader->included, path);
		read_document(reader, origin_of(reader->arena, path, path), slice_of(&text));
	}
	reader->lacks_file |= reader->included.len == known;
}

static void read_include(struct reader *reader, const struct node *node)
{
	static const struct field fields[] = {
		{ "path", include_file },
		{ "env_file", .refusal = "an included file has the .env of its own folder" },
		{ "project_directory", .refusal = "an included file's paths start at its folder" },
		{ 0 }
	};
	if (node->kind == NODE_MAP)
		read_fields(reader, node, fields);
	else
		include_file(reader, node);
}

static void read_includes(struct reader *reader, const struct node *node)
{
	read_each(reader, node, read_include);
}

/* Its first instruction can only be one of these two, whatever the file is called. */
static bool is_dockerfile(const char *text)
{
	text += text_starts(text, "\xef\xbb\xbf") ? 3 : 0;
	while (*(text += strspn(text, " \t\r\n")) == '#')
		text = strchrnul(text, '\n');
	size_t len = strcspn(text, " \t\\");
	return (len == 4 && !strncasecmp(text, "FROM", len)) ||
	       (len == 3 && !strncasecmp(text, "ARG", len));
}

static void add_dockerfile(struct reader *reader, const struct origin *origin)
{
	const struct node *place = node_new(reader->arena, origin, NODE_NULL);
	struct compose_service service = { .place = place,
					   .name = "default",
					   .build = { place, origin->base, reader->input->path } };
	vec_push(reader->arena, &service.networks, DEFAULT_NETWORK);
	vec_push(reader->arena, &reader->project->services, service);
}

void project_read(struct arena *arena, const struct compose_input *input, struct project *project)
{
	auto_buf struct buf text = { 0 };
	const struct origin *origin = origin_of(arena, input->name, input->path);
	struct reader reader = { .arena = arena,
				 .input = input,
				 .project = project,
				 .room = COMPOSE_MAX_TEXT,
				 .variables = input->variables,
				 .key = "" };
	*project = (struct project){ .name = input->name };
	vec_push(arena, &reader.included, input->path);
	if (!load_file(&reader, NULL, input->path, false, &text))
		return;
	if (is_dockerfile(buf_text(&text)))
		add_dockerfile(&reader, origin);
	else
		read_document(&reader, origin, slice_of(&text));
	if (!project->services.len && !project->refusals.len)
		refuse(&reader, NULL, "%s has no service%s", input->name,
		       project->disabled.len ? " that COMPOSE_PROFILES enables" : "");
	if (!reader.lacks_file)
		check_relations(&reader);
}
