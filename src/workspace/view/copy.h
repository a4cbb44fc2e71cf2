/* Makes the private copy of a staged workspace, without what the plan hides. */
#pragma once

#include "record/store.h"
#include "workspace/scan/plan.h"

struct copy_job {
	const struct plan *plan;
	const struct run *run;
	bool (*is_cancelled)(const void *user);
	const void *user;

	/* The workspace's share in the view. Its st and guards become those of the copy. */
	struct share *share;
	uint64_t bytes; /* as growth.h counts them */
	size_t entries;
	string_list notices;
};

/* After a failure, nothing of the copy is left. */
int copy_workspace(struct arena *arena, struct copy_job *job, struct error *err);
