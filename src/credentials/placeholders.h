/* What makes unchanged clients use the broker: variables, a CA, and git's settings. */
#pragma once

#include "confine/view.h"
#include "credentials/description.h"

/* Each as NAME=VALUE. */
string_list broker_variables(struct arena *arena, const struct policy *policy,
			     const credential_list *credentials);
/* authority is the run's CA, or "". image_root is -1 for a sandbox without an image. */
void broker_add_files(struct arena *arena, const struct policy *policy, const char *authority,
		      int image_root, generated_list *files);
void broker_add_git_settings(const struct policy *policy, struct buf *config);
