/* What makes unchanged clients use the broker: variables, a CA, and git's settings. */
#pragma once

#include "base/trees.h"
#include "confine/view.h"
#include "credentials/description.h"

/* Each as NAME=VALUE. */
string_list broker_variables(struct arena *arena, const struct policy *policy,
			     const credential_list *credentials);
/* authority is the run's CA, or "". image is NULL for a sandbox without one. */
void broker_add_files(struct arena *arena, const struct policy *policy, const char *authority,
		      const tree_list *image, generated_list *files);
void broker_add_git_settings(const struct policy *policy, struct buf *config);
