/* Every step that the host takes to reach a path, since a workload could replace any of them. */
#pragma once

#include <sys/stat.h>

#include "base/arena.h"

struct trail {
	string_list steps; /* folders and links on the way, each by its real path */
	string_list links; /* those of the steps that are links */
	const char *end;   /* the real path that it leads to; NULL when the links loop */
	bool exists;
	struct stat st;
};

/* path is absolute. */
void trail_follow(struct arena *arena, const char *path, struct trail *trail);
/* The absolute path on a script's #! line, or NULL. */
const char *interpreter_of(struct arena *arena, const char *script);
