/* What differs between a staged copy and its baseline. */
#pragma once

#include "workspace/apply/holds.h"

enum conflict {
	CONFLICT_NONE,
	CONFLICT_IN_FILE,
	CONFLICT_IN_REPOSITORY
};

enum export_step {
	STEP_WRITE,
	STEP_REPLACE_FOLDER, /* empties a folder, and puts a file or link in its place */
	STEP_REMOVE
};

struct staged_change {
	const char *path;
	const struct original *before; /* NULL if it was added */
	mode_t mode;                   /* 0 if it was deleted */
	const char *held;              /* why, or NULL */
	bool implied; /* a folder that came or went with what it holds, and so is not listed */
	bool replaces_hidden; /* it would overwrite or delete a hidden file of the workspace */
	bool is_unsure; /* it would overwrite or delete a file, and the changes are incomplete */
	bool removes_history;   /* it is part of deleting a repository, or its way to its objects */
	enum conflict conflict; /* once mark_conflicts has looked */
	/* For an export. */
	bool chosen, done;
	enum export_step step;
	const char *problem;
	const struct staged_change *waits_for; /* which has its old content, and does not arrive */
};

struct comparison {
	VEC(struct staged_change) changes;          /* in the order of path_compare */
	size_t listed, held, stuck, spared, unsure; /* of those that are neither implied nor done */
	uint64_t bytes;                             /* of the whole copy, as growth.h counts them */
	bool is_incomplete; /* a guest's last changes did not all come back */
};

/* Walks the copy. While the sandbox runs, the answer may be torn between two moments. */
int stage_compare(struct stage *stage, struct comparison *comparison, struct error *err);
/* For what is to be listed or exported: holds what an incomplete copy could destroy. */
void hold_unsure(const struct stage *stage, struct comparison *comparison);
void comparison_count(struct comparison *comparison);
/* A result's `changes`. */
json_t *comparison_to_json(const struct comparison *comparison);
json_t *staged_change_to_json(const struct staged_change *change);
const char *change_kind(const struct staged_change *change);
/* In words, or NULL. */
const char *change_conflict(const struct staged_change *change);
/* One line of a listing, not yet escaped. */
const char *change_describe(struct arena *arena, const struct staged_change *change);

/* How a destination stands to a change. */
enum stance {
	STANDS_AS_BEFORE,
	STANDS_AS_AFTER,
	STANDS_APART
};
/* handle is what the destination has at the change's path, or -1 for nothing. */
enum stance stance_of(const struct stage *stage, const struct staged_change *change, int handle,
		      const struct stat *st);
enum stance stance_of_workspace(const struct stage *stage, const struct staged_change *change);
