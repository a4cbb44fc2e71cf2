/* Carries staged changes out to the host. The stage is locked, and nothing runs inside. */
#pragma once

#include "workspace/view/compare.h"

struct export_job {
	struct stage *stage;
	struct comparison *comparison;
	string_list paths; /* below the workspace; none means all */
	bool held_too;
	bool drops;     /* the chosen changes are forgotten, and not applied */
	const char *to; /* a real path, or NULL for the workspace */
	size_t chosen, failed;
};

bool export_covers(const struct export_job *job, const char *path);
/* Marks the changes that are to be exported. */
int export_choose(struct export_job *job, struct error *err);
/* The fields of the audit event. */
json_t *export_describe(const struct export_job *job);
/* Leaves each chosen change done, or with a problem. What is done is on the disk. */
int export_apply(struct export_job *job, struct error *err);
