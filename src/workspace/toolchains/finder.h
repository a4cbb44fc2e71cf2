/* What finding one toolchain is made of. A path that does not exist is passed over. */
#pragma once

#include "workspace/scan/plan.h"

struct finder {
	struct arena *arena;
	const struct plan *plan;
	const char *entry, *real; /* of the PATH: as it is spelt, and without links */
	struct toolchain found;
	const char *refusal; /* why it cannot be shown, or NULL */
};

/* kinds.c. Each returns whether the entry belongs to such a toolchain. By toolchain_names. */
extern bool (*const toolchain_finders[])(struct finder *finder);

/* The install of an agent's client. False if a grant holds it. */
bool find_client(struct finder *finder, const char *program);

/* finder.c */
/* Shows a folder or file at its real path, with a link to that where it is spelt otherwise. */
void finder_show(struct finder *finder, const char *path);
/* A settings file that the tool needs. One that holds a credential refuses the toolchain. */
void finder_show_settings(struct finder *finder, const char *path, const char *at);
/* The same for each file of that name in the folders above the workspace. */
void finder_show_above(struct finder *finder, const char *name);
/* Hides the files that match, if they hold a credential. */
void finder_hide(struct finder *finder, const char *folder, const char *pattern);
void finder_set(struct finder *finder, const char *name, const char *value);
/* Passes the host's variables whose names match. */
void finder_pass(struct finder *finder, const char *pattern);
/* Whether a granted folder is, or holds, this path or a link on the way to it. */
bool is_in_a_grant(struct arena *arena, const struct plan *plan, const char *path);
