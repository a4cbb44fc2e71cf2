/* Turns a run's journal into the changes that put back what it replaced, or that do it again. */
#pragma once

#include "workspace/apply/journal.h"

/* The journal's folder stands in for a stage's tree, so an undo is an export like any other. */
int history_open_stage(struct arena *arena, const struct run *run, const struct history *history,
		       struct stage *stage, struct error *err);

struct reversal {
	const struct history *history;
	struct stage stage;
	struct comparison comparison;
	struct export_job job;
	int shortage;   /* an errno, if that kept a plan from reading a file */
	bool is_needed; /* some of its changes can be made */
};

/* paths are below the history's root; none means all. */
int reversal_open(struct arena *arena, const struct run *run, const struct history *history,
		  string_list paths, struct reversal *reversal, struct error *err);
/* Lists the changes of that kind. One to a file that has changed since is a conflict. */
void reversal_plan(struct reversal *reversal, enum export_kind kind);
int reversal_apply(struct reversal *reversal, struct error *err);
/* Copies each version that is kept, as PATH for the oldest and then PATH.~N~. Returns how many. */
ssize_t reversal_copy_versions(struct reversal *reversal, const char *to, struct error *err);

/* The net effect of the run's exports, as a list of changes whose `source` is the old version. */
void history_to_changes(struct arena *arena, const struct history *history,
			struct comparison *comparison);
/* Whether the host's entry is the version that an export wrote. */
bool version_is_on_host(int host, const struct original *version);
