#include "base/tracker/nodes.h"

#include <search.h>
#include <string.h>

#include "base/arena.h"

/* Balanced trees and not hashes, since the workload chooses the names. */
static int compare_names(const void *left, const void *right)
{
	const struct tracked *a = left, *b = right;
	if (a->parent != b->parent)
		return (uintptr_t)a->parent < (uintptr_t)b->parent ? -1 : 1;
	return strcmp(a->name, b->name);
}

static int compare_watches(const void *left, const void *right)
{
	const struct tracked *a = left, *b = right;
	return (a->watch > b->watch) - (a->watch < b->watch);
}

struct tracked *tracked_child(struct tracked_tree *tree, struct tracked *folder, const char *name)
{
	struct tracked key = { .parent = folder, .name = name, .next = folder->first_child };
	struct tracked **slot =
		(struct tracked **)must_have(tsearch(&key, &tree->by_name, compare_names));
	if (*slot != &key)
		return *slot;
	size_t size = strlen(name) + 1;
	struct tracked *node = must_have(malloc(sizeof *node + size));
	*node = key;
	node->name = memcpy(node + 1, name, size);
	if (node->next)
		node->next->previous = node;
	folder->first_child = *slot = node;
	return node;
}

void tracked_unlink(struct tracked_tree *tree, struct tracked *node)
{
	tdelete(node, &tree->by_name, compare_names);
	if (node->next)
		node->next->previous = node->previous;
	*(node->previous ? &node->previous->next : &node->parent->first_child) = node->next;
}

struct tracked *tracked_next(const struct tracked *top, const struct tracked *node)
{
	if (node->first_child)
		return node->first_child;
	while (node != top && !node->next)
		node = node->parent;
	return node == top ? NULL : node->next;
}

const char *tracked_path(const struct tracked *node, struct buf *out)
{
	size_t len = 0;
	for (const struct tracked *step = node; step->parent; step = step->parent)
		len += strlen(step->name) + (step != node);
	buf_truncate(out, 0);
	char *at = buf_reserve(out, len) + len;
	for (const struct tracked *step = node; step->parent; step = step->parent) {
		size_t name_len = strlen(step->name);
		if (step != node)
			*--at = '/';
		at -= name_len;
		memcpy(at, step->name, name_len);
	}
	buf_commit(out, len);
	return buf_text(out);
}

struct tracked *tracked_by_watch(const struct tracked_tree *tree, int watch)
{
	struct tracked **slot = (struct tracked **)tfind(&(struct tracked){ .watch = watch },
							 &tree->by_watch, compare_watches);
	return slot ? *slot : NULL;
}

void tracked_set_watch(struct tracked_tree *tree, struct tracked *node, int watch)
{
	if (node->watch)
		tdelete(node, &tree->by_watch, compare_watches);
	node->watch = watch;
	if (watch)
		must_have(tsearch(node, &tree->by_watch, compare_watches));
}

static void leave_alone(void *node)
{
}

void tracked_tree_free(struct tracked_tree *tree)
{
	tdestroy(tree->by_watch, leave_alone);
	tdestroy(tree->by_name, free);
}
