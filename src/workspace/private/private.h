/* The private views of one sandbox: its workspace, a worktree's repository, and private mounts. */
#pragma once

#include "workspace/view/compare.h"
#include "workspace/view/follow.h"
#include "workspace/view/growth.h"
#include "workspace/workspace.h"

/* A git index that only the overlay's lower layer has, as it was at the start. */
struct pinned_index {
	const char *path;
	int fd;
};

struct private_view {
	struct workspace *workspace;
	const struct granted_root *root;
	struct stage stage; /* locked only while it is used, since exports rewrite its baseline */
	int tree; /* the stage's, also while an apply has put its snapshot in that place */
	struct overlay overlay;
	const char *no_overlay; /* why it is a copy, if an overlay was wanted */
	string_list covered;    /* by other mounts */
	struct growth growth;
	struct stage ancestor; /* locked until the changes have passed to this run */
	bool is_kept;          /* its changes can reach the host */
	bool follows, applies;

	/* While it follows. Times are on the steady clock, and 0 when nothing is due. */
	struct tracker *host_tracker, *view_tracker;
	struct arena noticed_arena;
	string_list noticed; /* on the host */
	VEC(struct pinned_index) indexes;
	int64_t follow_at, follow_rest_until;
	int64_t apply_at, drain_at, dirty_since;
	bool has_waiting; /* changes that the last export left */
	bool has_conflicts, is_written;
	struct follower *hider; /* while the host's events are read */
	struct tally applied;
	struct comparison borrowed;
};

struct private_views {
	VEC(struct private_view *) all; /* the workspace's comes first, if it has one */
	struct run ancestor;
	bool has_applied_index;
	bool has_taken_over; /* the ancestor's changes */
	bool has_reserve, has_filled_disk;
	off_t log_room_ends;

	struct coroutine round;
	bool is_synced, is_round_due, is_pausing;
	int64_t pause_at, pull_at;
	json_t *told; /* a set of notices and held paths */
};

#define each_view(view, workspace) \
	for (struct private_view **view##_at = (workspace)->views ? (workspace)->views->all.at \
								  : NULL, \
				 *(view); \
	     view##_at && ((view) = *view##_at); view##_at++)

/* open.c */
/* Makes the view's stage, and makes `share` show it. After a failure nothing of it is left. */
int view_open(struct private_view *view, const struct plan *plan, struct share *share,
	      const struct workspace_options *options, struct error *err);
/* For a run elsewhere: a staged copy of the workspace, with the seeds. */
int stage_copy(struct arena *arena, const struct plan *plan, const struct store *store,
	       const struct run *run, const seed_list *seeds, struct stage *stage,
	       struct error *err);

/* views.c. Each of these does nothing for a sandbox that has no private view. */
int views_begin(struct workspace *workspace, struct error *err);
/* Once the boundary stands, an earlier run gives up the changes that this one has resumed. */
int views_take_over(struct workspace *workspace, struct error *err);
/* The top folder of the workspace's view, as the supervisor can follow changes in it. */
int views_open_top(const struct workspace *workspace);
uint64_t views_first_size(const struct workspace *workspace);
/* A request has written to this path of the workspace, so the next check counts it. */
void views_note_written(struct workspace *workspace, const char *path);
/* Enforces limits.disk, if check_at has come or is_forced. */
void views_check_growth(struct workspace *workspace, bool is_forced);
/* If so, it also ends the run. */
bool views_have_filled_disk(struct workspace *workspace);
/* Whether an export would hold back the change at this path below the workspace. */
bool views_hold_back(const struct workspace *workspace, const char *path);
/* Stores whether a guest's changes may have come back only in part. */
int views_mark_incomplete(struct workspace *workspace, bool is_incomplete, struct error *err);
void views_release(struct workspace *workspace);
void views_close(struct workspace *workspace);

/* borrow.c: held files that the host's index already has. */
int view_borrow_held(struct private_view *view, struct error *err);
/* At the end: lends its own from now on, or drops those that it has borrowed and not changed. */
void view_return_held(struct private_view *view, struct comparison *comparison);

/* dispose.c: keeps, exports or discards what has changed, once the outcome is settled. */
int views_finish(struct workspace *workspace, struct error *err);

/* synced.c: when a view follows the host, and when its changes are applied. */
int synced_attach(struct workspace *workspace, struct error *err);
void synced_tick(struct workspace *workspace, struct loop *loop);
void synced_watch(struct workspace *workspace, struct loop *loop);
/* In a coroutine: before a request is evaluated, and after one has ended. report may be NULL. */
void synced_catch_up(struct workspace *workspace);
void synced_apply(struct workspace *workspace, const struct refresh_report *report);

/* inward.c. The stage is locked for these two and the next. */
void view_notice(struct private_view *view, const char *path);
int view_follow(struct private_view *view, struct error *err);
/* Digests each index that the host has replaced, so that `git status` there is no change. */
int view_digest_indexes(struct private_view *view, struct error *err);
struct follower view_follower(struct private_view *view);

/* outward.c */
enum occasion {
	WHEN_QUIET,        /* nothing is applied if anything is still being written */
	WHEN_OVERDUE,      /* all else is */
	WHEN_COMMAND_ENDS, /* others still run, and its caller expects its files on the host */
	WHEN_IDLE,         /* no process runs */
	AT_THE_END         /* the view is used up */
};

/* Applies what it can of the comparison. Returns 1 if some must be tried again later, 0, or -1. */
int view_apply(struct private_view *view, struct comparison *comparison, enum occasion occasion,
	       struct error *err);
/* The lines that tell of what is held or conflicts, and the held paths. */
void view_describe_waiting(const struct private_view *view, const struct comparison *comparison,
			   const struct refresh_report *report);

/* seeds.c. In their order, so a later one wins. */
int plant_seeds(const struct stage *stage, const seed_list *seeds, struct error *err);
