/* The one walk at the end of a run: it moves aside new files that the host might execute. */
#pragma once

#include "record/store.h"
#include "workspace/scan/changes.h"
#include "workspace/scan/sweep_plan.h"

struct sweep_report {
	string_list held; /* below the workspace, or absolute */
	string_list notices;
};

/* Nothing of the sandbox may still run. After a failure, all that could be done has been. */
int sweep(struct arena *arena, struct sweep_plan *sweep_plan, const struct run *run,
	  struct changes *changes, struct sweep_report *report, struct error *err);
/* The lines that tell the operator what a sweep did. */
void describe_sweep(struct arena *arena, const char *run_id, const struct sweep_report *report,
		    string_list *lines);
