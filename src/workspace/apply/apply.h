/* Carries staged changes out to the host. The stage is locked, and nothing runs inside. */
#pragma once

#include "workspace/view/compare.h"

enum export_kind {
	EXPORT_COPY, /* files get the time of the export, so that a build on the host sees the
			change */
	EXPORT_SYNC, /* they keep their times, and the tree is used up */
	EXPORT_UNDO, /* the same, with the host's own earlier files */
	EXPORT_REDO,
};

struct export_job {
	struct stage *stage;
	struct comparison *comparison;
	string_list paths; /* below the workspace; none means all */
	bool held_too;
	bool drops;     /* the chosen changes are forgotten, and not applied */
	const char *to; /* a real path, or NULL for the workspace */
	enum export_kind kind;
	const struct run *journal; /* whose undo it is to be part of; NULL for the stage's own */
	size_t chosen, failed;
};

bool export_covers(const struct export_job *job, const char *path);
/* Marks the changes that are to be exported. */
int export_choose(struct export_job *job, struct error *err);
/* Takes back the choice of those that conflict, or are half of a rename whose other half stays. */
void export_leave_out_stuck(struct export_job *job);
/* Appends the whole path of each chosen change. */
void export_add_paths(const struct export_job *job, json_t *paths);
/* The fields of the audit event. Takes over paths. */
json_t *export_describe(const struct export_job *job, json_t *paths);
/* Leaves each chosen change done, or with a problem. What a copy has done is on the disk. */
int export_apply(struct export_job *job, struct error *err);
/* Removes what an export that was cut off has left in the host's folder. */
void export_tidy(const struct stage *stage);
