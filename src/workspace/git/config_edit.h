/* Writes git's configuration files: without their credentials, and merged. */
#pragma once

#include "workspace/git/config.h"

#define GIT_LARGEST_CONFIG ((size_t)1 << 20)

/* Appends a section with one setting. subsection may be NULL. */
void git_config_add(struct buf *config, const char *section, const char *subsection,
		    const char *name, const char *value);
/* The text itself if it holds no credential, and otherwise its other settings. NULL on failure. */
const char *git_config_without_credentials(struct arena *arena, const char *text,
					   struct error *err);

/* Carries what differs between `base` and `changed` into `target`, key by key. */
struct config_merge {
	const char *base, *changed, *target;
	const char *compared; /* the target as `base` would have it, to tell what it has changed */
	bool only_harmless;

	const char *merged;   /* the target, with its own comments and order */
	const char *new_base; /* with what was carried */
	size_t carried;
	const char *held_key, *conflicting_key; /* the first of those that were not, or NULL */
};

/* Returns 1, 0 if git might read one of the texts in another way, or -1. */
int git_config_merge(struct arena *arena, struct config_merge *merge, struct error *err);
