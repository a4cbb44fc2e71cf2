/* What a tracker remembers of a folder tree. A node stands for a path, whatever file is there. */
#pragma once

#include "base/file.h"

struct tracked {
	struct tracked *parent, *first_child, *next, *previous;
	const char *name;
	mode_t mode; /* 0 while nothing is there */
	ino_t ino;
	off_t size;
	int64_t modified, changed;
	uint64_t seen;    /* the number of the last look that found it */
	int watch;        /* a folder's inotify watch, or 0 */
	bool has_links;   /* the file has other names */
	bool is_due;      /* it must be looked at */
	bool is_replaced; /* and so must all below it */
	bool is_written;  /* an event said so, which a coarse clock may not show */
	bool is_listed;   /* among the nodes of this update */
};

struct tracked_tree {
	struct tracked top;
	void *by_name, *by_watch; /* search trees */
};

/* Makes the node if it is missing. */
struct tracked *tracked_child(struct tracked_tree *tree, struct tracked *folder, const char *name);
/* Takes the node out of the tree. The caller frees it. */
void tracked_unlink(struct tracked_tree *tree, struct tracked *node);
/* The next one within top, a folder before what it holds, or NULL. */
struct tracked *tracked_next(const struct tracked *top, const struct tracked *node);
const char *tracked_path(const struct tracked *node, struct buf *out);

struct tracked *tracked_by_watch(const struct tracked_tree *tree, int watch);
/* No other node may have this watch. 0 sets none. */
void tracked_set_watch(struct tracked_tree *tree, struct tracked *node, int watch);
void tracked_tree_free(struct tracked_tree *tree);
