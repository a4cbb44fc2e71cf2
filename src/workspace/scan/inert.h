/* New files that a clone, a submodule or a worktree needs, and that can run nothing. */
#pragma once

#include "workspace/scan/survey.h"

/* Tells whether a path that git will follow from the entry's folder ends in a checked place. */
struct sight {
	bool (*reaches)(void *user, const struct walk_entry *entry, const char *target);
	void *user;
};

/* For the entry that the survey has just visited. */
bool is_inert_file(const struct survey *survey, const struct walk_entry *entry, struct sight sight);
