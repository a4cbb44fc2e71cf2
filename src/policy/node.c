#include "policy/node.h"

#include "base/text.h"

struct node *node_new(struct arena *arena, const struct origin *origin, enum node_kind kind)
{
	struct node *node = arena_alloc(arena, sizeof *node);
	*node = (struct node){ .kind = kind, .origin = origin, .weight = 1, .text = "" };
	return node;
}

struct node *node_new_text(struct arena *arena, const struct origin *origin, const char *text)
{
	struct node *node = node_new(arena, origin, NODE_TEXT);
	node->text = text;
	return node;
}

struct node *node_get(const struct node *map, const char *key)
{
	vec_each(pair, &map->pairs)
		if (text_equal(pair->key->text, key))
			return pair->value;
	return NULL;
}

const struct node *policy_node(const struct node *root, const char *dotted_key)
{
	auto_free char *copy = must_have(strdup(dotted_key));
	for (char *rest = copy; rest && root;)
		root = node_get(root, strsep(&rest, "."));
	return root;
}

void node_put(struct arena *arena, struct node *map, const char *key, struct node *value)
{
	vec_each(pair, &map->pairs) {
		if (text_equal(pair->key->text, key)) {
			pair->value = value;
			return;
		}
	}
	vec_push(arena, &map->pairs,
		 (struct pair){ node_new_text(arena, value->origin, key), value });
}

void node_remove(struct node *map, const char *key)
{
	size_t kept = 0;
	vec_each(pair, &map->pairs)
		if (!text_equal(pair->key->text, key))
			map->pairs.at[kept++] = *pair;
	if (kept < map->pairs.len)
		map->pairs.at[kept] = (struct pair){ 0 };
	map->pairs.len = kept;
}

struct node *node_list_of_one(struct arena *arena, struct node *item)
{
	struct node *list = node_new(arena, item->origin, NODE_LIST);
	list->line = item->line;
	list->column = item->column;
	vec_push(arena, &list->items, item);
	return list;
}

struct node *node_unshare(struct arena *arena, const struct node *node)
{
	struct node *copy = node_new(arena, node->origin, node->kind);
	copy->line = node->line;
	copy->column = node->column;
	copy->text = node->text;
	copy->quoted = node->quoted;
	vec_extend(arena, &copy->items, &node->items);
	vec_extend(arena, &copy->pairs, &node->pairs);
	return copy;
}

const char *node_kind_name(const struct node *node)
{
	static const char *const names[] = { "nothing", "a single value", "a list", "a mapping" };
	return names[node->kind];
}

int node_blame(const struct node *node, struct error *err)
{
	if (node->origin->is_file)
		return fail_within(err, "%s:%zu:%zu", node->origin->name, node->line, node->column);
	return fail_within(err, "%s", node->origin->name);
}
