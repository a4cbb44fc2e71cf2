/* What differs between a staged copy and its baseline. */
#pragma once

#include "workspace/apply/holds.h"

enum conflict {
	CONFLICT_NONE,
	CONFLICT_IN_FILE,
	CONFLICT_IN_REPOSITORY,
	CONFLICT_IN_DATABASE,
	CONFLICT_LOCKED /* it passes when git on the host is done */
};

enum export_step {
	STEP_WRITE,
	STEP_REPOSITORY,     /* its state, once the objects that it names are there */
	STEP_REPLACE_FOLDER, /* empties a folder, and puts a file or link in its place */
	STEP_REMOVE
};

/* How a destination stands to a change. */
enum stance {
	STANDS_AS_BEFORE,
	STANDS_AS_AFTER,
	STANDS_APART
};

/* What a destination had when its stance was taken. A mode of 0 is nothing. */
struct found {
	mode_t mode;
	uid_t user;
	gid_t group;
	ino_t ino;
	off_t size;
	int64_t modified;
};

struct staged_change {
	const char *path;
	const struct original *before; /* NULL if it was added */
	mode_t mode;                   /* 0 if it was deleted */
	const char *held;              /* why, or NULL */
	bool implied; /* a folder that came or went with what it holds, and so is not listed */
	bool replaces_hidden; /* it would overwrite or delete a hidden file of the workspace */
	bool is_unsure; /* it would overwrite or delete a file, and the changes are incomplete */
	bool ends_repository;   /* it is part of deleting one, so its objects go too */
	bool removes_history;   /* it is part of deleting a repository, or its way to its objects */
	enum conflict conflict; /* once mark_conflicts has looked */
	struct original after;  /* the view's version */
	const char *source;     /* where the tree has it, if not at path */
	struct config_change *config; /* if it is merged key by key */

	/* For an export. */
	enum stance stance;
	int shortage; /* the errno that kept the stance from being known, or 0 */
	struct found found;
	const struct original *restores; /* in an undo: the record with the old folder */
	bool is_busy;                    /* the sandbox may still be writing it */
	bool chosen, done;
	enum export_step step;
	const char *problem;
	const struct staged_change *waits_for; /* which has its old content, and does not arrive */
};

struct comparison {
	VEC(struct staged_change) changes;          /* in the order of path_compare */
	size_t listed, held, stuck, spared, unsure; /* of those that are neither implied nor done */
	uint64_t bytes;                             /* of the whole copy, as growth.h counts them */
	original_list touched; /* files whose time of modification alone has changed */
	string_list git_locks; /* in the view */
	string_list leftovers; /* see leftovers.h */
	bool has_database_journal;
	bool is_incomplete; /* a guest's last changes did not all come back */
};

/* Walks the copy. While the sandbox runs, the answer may be torn between two moments. */
int stage_compare(struct stage *stage, struct comparison *comparison, struct error *err);
/* Whether the view's entry, which is `name` in that folder of the tree, is still the original. */
bool original_is_in_view(const struct stage *stage, const struct original *original, int folder,
			 const char *name, const struct stat *seen);
/* Gives the original the digest of that entry, and for git's config its text. */
int original_describe(const struct stage *stage, struct original *original, int root,
		      const char *source, struct error *err);

static inline const char *change_source(const struct staged_change *change)
{
	return change->source ? change->source : change->path;
}

struct staged_change *comparison_find(const struct comparison *comparison, const char *path);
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

/* Whether the host's entry is that version. */
bool original_matches(const struct original *original, int handle, const struct stat *st);
bool are_alike_indexes(const char *path, int left, int right);
