/* The state that the parts of the refresh share. */
#pragma once

#include "base/tracker.h"
#include "confine/reguard.h"
#include "sandbox/sandbox.h"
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
	struct sandbox *sandbox;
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
	bool has_gaps; /* the workspace's tracker failed on its last update */
	/* Each is set when a host folder changes. The firm ones are met only while nothing runs. */
	bool is_plan_dirty, is_plan_dirty_idle, is_sweep_dirty, is_sweep_dirty_idle;
};

/* refresh_changes.c */
void unreported_note(void *folder, const char *path, enum change_kind kind);
void unreported_note_held(struct refresh *refresh, const char *path);
/* After a request: notes which of the changes are files with a secret's name that it wrote. */
void note_own_secrets(struct refresh *refresh);
/* Empties them into a list. */
json_t *unreported_take(struct refresh *refresh);

/* refresh_plan.c */
bool is_refreshed(const struct sandbox *sandbox, const struct granted_root *root);
/* Whether a guard hides the path below the share that is shown at this place. */
bool is_hidden_in(const struct refresh *refresh, const char *at, const char *path);
/* Scans the grants again, and guards what it finds. While idle, it also adopts the new watch. */
int renew_plan(struct refresh *refresh, bool is_idle, struct error *err);
void later_plan_free(struct later_plan *later);
