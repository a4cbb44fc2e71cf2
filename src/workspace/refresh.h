/* What is done for the workspace of a long-lived sandbox, before and after each request. */
#pragma once

#include "base/tracker.h"
#include "confine/reguard.h"
#include "workspace/mode.h"
#include "workspace/scan/sweep.h"

/* A plan that was made after the launch. Its shares are only the host's folders that are refreshed.
 */
struct later_plan {
	struct arena arena;
	struct plan plan;
};

struct refreshed_folder {
	struct refresh *refresh;
	const char *at;
	const char *host_path; /* NULL for a staged or empty workspace */
	struct tracker *tracker;
	bool is_workspace, write;
};

struct refresh {
	struct workspace *workspace;
	VEC(struct refreshed_folder) folders;
	struct reguard reguard;
	struct later_plan *adopted; /* made while nothing ran, so all in it is the operator's */
	struct later_plan *newest;  /* made since, while something did; or NULL */
	json_t *unreported;         /* a change for each path */
	json_t *held, *notices;     /* sets, for the run's result */
	json_t *told;               /* the notices that a request has had since the last adoption */
	string_list untold_held, untold_notices;
	struct arena untold;
	string_list launch_excludes;
	known_files own_secrets;
	json_t *saved_sweep_plan;
	bool is_idle;  /* nothing has run since the last sweep */
	bool is_muted; /* what the tracker now reports is the operator's own work */
	const string_list *passed_over; /* the same for these paths alone; sorted, or NULL */
	bool has_gaps;                  /* the workspace's tracker failed on its last update */
	/*
	 * Dirty flags, set on any inotify event in a host folder. The _idle ones clear only after a
	 * scan with no process running.
	 */
	bool is_plan_dirty, is_plan_dirty_idle, is_sweep_dirty, is_sweep_dirty_idle;
};

/* refresh.c */
/* Once the sandbox is up, and before its first request. */
int refresh_begin(struct workspace *workspace, struct error *err);
/* was_idle says that no process has run since the last refresh_after. */
int refresh_before(struct refresh *refresh, bool was_idle, const struct refresh_report *report,
		   struct error *err);
/* is_idle says that no process is left. report may be NULL. After a failure the sandbox must end.
 */
int refresh_after(struct refresh *refresh, bool is_idle, const struct refresh_report *report,
		  struct error *err);
/* Takes in the workspace's changes so far, except those at the paths that were just followed in. */
void refresh_pass_over(struct refresh *refresh, string_list *paths);
/* Once nothing runs. Leaves the plan as the closing sweep should find it. */
void refresh_finish(struct refresh *refresh);
void refresh_close(struct refresh *refresh);

/* refresh_changes.c */
void unreported_note(void *folder, const char *path, enum change_kind kind);
void unreported_note_held(struct refresh *refresh, const char *path);
/* After a request: those that no result has listed yet, or NULL if they are not known. */
json_t *refresh_take_changes(struct refresh *refresh);

/* refresh_plan.c */
bool is_refreshed(const struct workspace *workspace, const struct granted_root *root);
/* Whether a guard hides the path below the share that is shown at this place. */
bool is_hidden_in(const struct refresh *refresh, const char *at, const char *path);
/* Scans the grants again, and guards what it finds. While idle, it also adopts the new sweep plan.
 */
int renew_plan(struct refresh *refresh, bool is_idle, struct error *err);
void later_plan_free(struct later_plan *later);
