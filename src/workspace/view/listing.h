/* What the host has below a path now, in the form of a baseline. */
#pragma once

#include "workspace/view/original.h"

struct lister {
	struct arena *arena;
	int host;
	const original_list *baseline; /* no folder that it leaves out is entered */
	bool (*is_wanted)(void *user); /* asked for each entry; may be NULL */
	void *user;
	bool only_links;
	original_list entries; /* not sorted */
	size_t path_bytes;
};

/* Adds the path itself, unless it is "" or missing, and all below it. */
int list_host(struct lister *lister, const char *path, struct error *err);
