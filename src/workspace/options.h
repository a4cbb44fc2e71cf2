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
	/* `file` is then a tree. Whatever that has at the path is copied, be it nothing. */
	bool is_entry;
};
typedef VEC(struct seed) seed_list;

/* What a run takes from an earlier one. */
enum inheritance {
	INHERIT_NOTHING,
	INHERIT_RESUME, /* its waiting changes, which are then no longer that run's */
	INHERIT_FORK,   /* a copy of them */
	/* For cordon's own use of git: a copy of the objects, and never of a repository's state. */
	INHERIT_FOR_LISTING, /* with the ignore files */
	INHERIT_FOR_BRANCH,  /* with all other files that are not held */
	INHERIT_FOR_BRANCH_WITH_HELD,
};

struct ancestor {
	enum inheritance kind;
	const char *id;
};

struct workspace_options {
	struct ancestor ancestor;
	enum disposal disposal;
	seed_list seeds;
	size_t capture_size; /* 0 when no result is wanted */
	bool marks_exported; /* in the result, for a supervisor that has no stderr to list them on
			      */
	/* Asked now and then while a copy is made. */
	bool (*is_cancelled)(const void *user);
	const void *user;
};
