/* A YAML document as a tree in which each value remembers where it was written. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"
#include "base/error.h"

enum {
	POLICY_MAX_BYTES = 1 << 20,
	POLICY_MAX_DEPTH = 32,
	POLICY_MAX_NODES = 100000
};

struct origin {
	const char *name; /* a file, or the flag that gave the value */
	const char *base; /* where relative paths start */
	bool is_file;
	const char *noun; /* what the document is, unless it is a policy */
};

enum node_kind {
	NODE_NULL,
	NODE_TEXT,
	NODE_LIST,
	NODE_MAP
};

struct pair {
	struct node *key, *value;
};

struct node {
	enum node_kind kind;
	const struct origin *origin;
	size_t line, column;
	const char *text;
	bool quoted;
	VEC(struct node *) items;
	VEC(struct pair) pairs;
	size_t weight, height; /* with aliases expanded */
};

/* An empty document gives a null node. */
struct node *node_parse(struct arena *arena, const struct origin *origin, struct slice text,
			struct error *err);

/* If the text is JSON in UTF-8, appends YAML that means the same, and returns true. */
bool json_as_yaml(struct slice text, struct buf *out);

struct node *node_new(struct arena *arena, const struct origin *origin, enum node_kind kind);
struct node *node_new_text(struct arena *arena, const struct origin *origin, const char *text);
struct node *node_get(const struct node *map, const char *key);
const struct node *policy_node(const struct node *root, const char *dotted_key);
/* Adds the key, or replaces its value. */
void node_put(struct arena *arena, struct node *map, const char *key, struct node *value);
void node_remove(struct node *map, const char *key);
struct node *node_list_of_one(struct arena *arena, struct node *item);
/* A copy that can be changed without changing what an alias shares with it. */
struct node *node_unshare(struct arena *arena, const struct node *node);
const char *node_kind_name(const struct node *node);

/* Puts the node's place in front of the error. Returns -1. */
int node_blame(const struct node *node, struct error *err);
#define fail_at(node, err, ...) \
	(error_format(err, 0, __VA_ARGS__), node_blame(node, err), failure())
