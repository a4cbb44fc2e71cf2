/* Which staged changes meet a change that the host has made meanwhile. */
#pragma once

#include "workspace/view/compare.h"

/* Notes for each change what the folder `top` has at its path, and how that stands to it. */
void take_stances(const struct stage *stage, int top, bool merges, struct comparison *comparison);
/* The changes are sorted, so those of one repository follow one another. Any other is alone. */
struct staged_change *end_of_repository(const struct stage *stage, struct staged_change *first);
/* Takes the workspace's stances too. */
void mark_conflicts(const struct stage *stage, struct comparison *comparison);
/* For each repository whose state an export left staged, says how to reach the commits. */
void describe_kept_repositories(struct arena *arena, const struct stage *stage,
				const struct comparison *comparison, string_list *lines);
