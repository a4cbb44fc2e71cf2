/* What the caller of a sandbox chooses about its workspace, beside the policy. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "base/error.h"

/* What becomes of staged changes when the sandbox ends. */
enum disposal {
	DISPOSAL_KEEP,
	DISPOSAL_EXPORT,
	DISPOSAL_DISCARD
};

/* A file that is put into a staged copy, in place of what is there. */
struct seed {
	const char *path; /* below the workspace */
	int file;
};
typedef VEC(struct seed) seed_list;

struct workspace_options {
	enum disposal disposal;
	seed_list seeds;
	size_t capture_size; /* 0 when no result is wanted */
	bool marks_exported; /* in the result, for a supervisor that has no stderr to list them on
			      */
	/* Asked now and then while a copy is made. */
	bool (*is_cancelled)(const void *user);
	const void *user;
};

/* tree is a staged copy, which belongs to owner and group. */
int staging_plant_seeds(struct arena *arena, const seed_list *seeds, int tree, uid_t owner,
			gid_t group, struct error *err);
