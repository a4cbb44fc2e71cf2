/* Which staged changes meet a change that the host has made meanwhile. */
#pragma once

#include "workspace/view/compare.h"

void mark_conflicts(const struct stage *stage, struct comparison *comparison);
/* For each repository whose state an export left staged, says how to reach the commits. */
void describe_kept_repositories(struct arena *arena, const struct stage *stage,
				const struct comparison *comparison, string_list *lines);
