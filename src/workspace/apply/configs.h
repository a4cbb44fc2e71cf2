/* A change to git's config is exported key by key, so the host keeps its own and its credentials.
 */
#pragma once

#include "workspace/git/config_edit.h"
#include "workspace/view/compare.h"

struct config_change {
	struct config_merge merge;
	bool takes_all; /* and not only the harmless keys */
	bool is_merged; /* an export has carried some, whether or not others wait */
};

/* Gives a change that is to a config its `config`, and holds it only for what cannot be merged. */
void judge_config(const struct stage *stage, struct staged_change *change);
/* Merges with what the host has now. Returns false for a conflict. */
bool config_merge_again(const struct stage *stage, struct staged_change *change);
/* The version that view and host have in common after the merge. */
struct original config_merged_original(const struct staged_change *change);
