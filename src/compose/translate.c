#include "compose/translate.h"

#include "base/text.h"
#include "compose/compose.h"
#include "policy/keys.h"

/* A mapping of the document that is being filled in for one service. */
struct section {
	const struct translation *to;
	const struct compose_service *service;
	struct node *map;
};

static struct node *new_node(const struct section *in, enum node_kind kind)
{
	const struct node *place = in->service->place;
	struct node *node = node_new(in->to->arena, place->origin, kind);
	node->line = place->line;
	node->column = place->column;
	return node;
}

static struct node *new_text(const struct section *in, const char *text)
{
	struct node *node = new_node(in, NODE_TEXT);
	node->text = text;
	return node;
}

static void put(const struct section *in, const char *key, struct node *value)
{
	if (!node_get(in->map, key))
		vec_push(in->to->arena, &in->map->pairs, (struct pair){ new_text(in, key), value });
}

static void put_text(const struct section *in, const char *key, const char *text)
{
	if (text)
		put(in, key, new_text(in, text));
}

static void put_list(const struct section *in, const char *key, const string_list *texts)
{
	struct node *list = new_node(in, NODE_LIST);
	vec_each(text, texts)
		vec_push(in->to->arena, &list->items, new_text(in, *text));
	put(in, key, list);
}

/* What the operator wrote in place of a mapping stays, for the policy's reader to refuse. */
static struct section enter(const struct section *in, const char *key)
{
	const struct node *stated = node_get(in->map, key);
	bool is_map = stated && stated->kind == NODE_MAP;
	struct node *map = is_map ? node_unshare(in->to->arena, stated) : new_node(in, NODE_MAP);
	if (!stated)
		put(in, key, map);
	else if (is_map || stated->kind == NODE_NULL)
		node_put(in->to->arena, in->map, key, map);
	return (struct section){ in->to, in->service, map };
}

static struct node *new_mount(const struct section *in, const struct bind *bind)
{
	const struct mount *grant = grant_of(in->to->arena, in->to->terms, bind);
	const struct node *source = grant->grant.source;
	const struct section mount = { in->to, in->service, new_node(in, NODE_MAP) };
	mount.map->line = bind->place->line;
	mount.map->column = bind->place->column;
	put_text(&mount, "path", grant->path);
	put_text(&mount, "at", bind->at);
	if (!bind->is_read_only && (grant->write || grant->is_private))
		put_text(&mount, grant->write ? "write" : "private", "true");
	put_text(&mount, "reason", grant->grant.reason);
	if (grant->grant.until)
		put(&mount, "until", node_get(source, "until"));
	return mount.map;
}

static void add_mounts(const struct section *in)
{
	struct arena *arena = in->to->arena;
	struct node *stated = node_get(in->map, "mounts"), *all = new_node(in, NODE_LIST);
	if (stated && stated->kind == NODE_LIST)
		vec_extend(arena, &all->items, &stated->items);
	else if (stated && stated->kind != NODE_NULL)
		vec_push(arena, &all->items, stated);
	vec_each(bind, &in->service->binds)
		if (grant_of(arena, in->to->terms, bind))
			vec_push(arena, &all->items, new_mount(in, bind));
	node_put(arena, in->map, "mounts", all);
}

/* The lower of the two. It counts as stated only if the operator has stated that limit. */
static struct node *new_limit(const struct section *in, const char *name, const struct wish *wish)
{
	static const struct origin unstated = { .base = "/" };
	const char *dotted = arena_printf(in->to->arena, "limits.%s", name);
	const struct key *key = policy_keys;
	while (!text_equal(key->name, dotted))
		key++;
	struct limit limit = *(const struct limit *)((const char *)in->to->terms + key->offset);
	if (wish->place)
		limit.value = MIN(limit.value, MAX(wish->value, key->least));
	const char *text =
		key->type == &type_cpus
			? arena_printf(in->to->arena, "%ju.%03ju", (uintmax_t)limit.value / 1000,
				       (uintmax_t)limit.value % 1000)
			: arena_printf(in->to->arena, "%ju%s", (uintmax_t)limit.value,
				       key->type == &type_size ? "B" : "");
	return limit.stated ? new_text(in, text) : node_new_text(in->to->arena, &unstated, text);
}

/* A peer gets all three, or it would inherit what the file asks for the sandbox. */
static void add_limits(const struct section *in, bool is_peer)
{
	const struct section limits = enter(in, "limits");
	const struct {
		const char *name;
		const struct wish *wish;
	} rows[] = { { "memory", &in->service->memory },
		     { "cpus", &in->service->cpus },
		     { "pids", &in->service->pids } };
	array_each(row, rows) {
		if (is_peer)
			put(&limits, row->name, new_limit(in, row->name, row->wish));
		else if (row->wish->place)
			node_put(in->to->arena, limits.map, row->name,
				 new_limit(in, row->name, row->wish));
	}
}

static void add_folders(const struct section *in)
{
	string_list folders = { 0 };
	vec_each(volume, &in->service->volumes)
		vec_push(in->to->arena, &folders, volume->at);
	put_list(in, "folders", &folders);
}

/* BusyBox's wget ignores no_proxy, so the usual check of localhost would go to the proxy. */
static void drop_needless_proxy(const struct section *in, const char *allow_key)
{
	const struct node *allow = policy_node(in->map, allow_key);
	if (allow && allow->kind != NODE_NULL && (allow->kind != NODE_LIST || allow->items.len))
		return;
	const struct section env = enter(in, "env");
	put_text(&env, "http_proxy", "");
}

static void add_setting(const struct section *in, bool is_peer)
{
	const struct section env = enter(in, "env");
	put_text(in, "user", in->service->user ? in->service->user : IMAGE_USER);
	put_text(in, "cwd", in->service->cwd);
	vec_each(variable, &in->service->env)
		put_text(&env, variable->name, variable->value);
	add_limits(in, is_peer);
	add_mounts(in);
}

static void add_membership(const struct section *in, const struct process *process)
{
	const struct compose_service *service = in->service;
	string_list after = { 0 };
	vec_each(dependency, &service->dependencies)
		if (project_service(in->to->project, dependency->name))
			list_add_once(in->to->arena, &after, dependency->name);
	put_text(in, "hostname", service->hostname);
	if (service->aliases.len)
		put_list(in, "aliases", &service->aliases);
	put_list(in, "networks", &service->networks);
	put_list(in, "after", &after);
	put_list(in, "argv", &process->argv);
	if (process->ready.len) {
		put_list(in, "ready", &process->ready);
		put_text(in, "ready_timeout",
			 arena_printf(in->to->arena, "%jums", (uintmax_t)process->ready_timeout));
	}
}

void translate_peer(const struct translation *to, const struct compose_service *service,
		    const char *digest, const struct process *process)
{
	const struct section peers = enter(&(struct section){ to, service, to->root }, "peers");
	const struct section peer = enter(&peers, service->name);
	put_text(&peer, "image", digest);
	put_text(&peer, "once", service->runs_once ? "true" : NULL);
	add_setting(&peer, true);
	add_membership(&peer, process);
	add_folders(&peer);
	drop_needless_proxy(&peer, "allow");
}

/* With an empty workspace, the folder has served only to let the file include others. */
static void add_workspace(const struct section *top)
{
	const struct section workspace = enter(top, "workspace");
	put_text(&workspace, "mode", top->to->terms->workspace.path ? NULL : "empty");
	vec_each(bind, &top->service->binds)
		if (is_workspace_bind(top->to->arena, top->to->terms, bind))
			put_text(&workspace, "at", bind->at);
	const struct node *mode = node_get(workspace.map, "mode");
	if (mode && text_equal(mode->text, "empty"))
		node_remove(workspace.map, "path");
}

void translate_sandbox(const struct translation *to, const struct compose_service *service,
		       const char *digest, const struct process *process)
{
	const struct section top = { to, service, to->root };
	const struct section image = enter(&top, "image"), self = enter(&top, "self");
	put_text(&top, "trust", trust_names[TRUST_GENERATED]);
	put_text(&image, "digest", digest);
	put_text(&image, "writable", "true");
	put_text(&self, "name", service->name);
	add_workspace(&top);
	remove_bound_mounts(to->arena, to->terms, to->project, to->root);
	add_setting(&top, false);
	add_membership(&self, process);
	add_folders(&image);
	if (service->is_offline)
		node_remove(enter(&top, "network").map, "allow");
	drop_needless_proxy(&top, "network.allow");
}
