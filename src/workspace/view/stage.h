/*
 * A private view as it is stored in a run's folder:
 *   staged/tree/       a copy, or an overlay's upper layer; once the run has ended, what differs
 *   staged/baseline    what view and host last had in common
 *   staged/stage.json  the format's version, and what an export holds back; without it the rest
 *                      is litter, so it is written last and removed first
 *   staged/incomplete  there while a guest's changes may have come back only in part
 *   staged/work/       the overlay's own
 *   staged/outgoing/   what a running sandbox is applying
 *   staged/exporting   the host folder that an export is working in
 * A linked worktree's repository is in staged-git/, and each private mount in private/N/.
 */
#pragma once

#include "record/store.h"
#include "workspace/scan/sweep_plan.h"
#include "workspace/view/original.h"
#include "workspace/view/referrals.h"

#define STAGE_FOLDER "staged"
#define GIT_STAGE_FOLDER "staged-git"
#define PRIVATE_FOLDER "private"
#define STAGE_TREE "tree"
#define STAGE_SNAPSHOT "outgoing" /* what a running sandbox is applying */
#define BASELINE_FILE "baseline"

enum {
	STAGE_VERSION = 2,
	STAGE_FOLDER_COUNT = 2
};

/* Those whose changes can reach the host. */
extern const char *const stage_folders[STAGE_FOLDER_COUNT];

struct stage {
	struct arena *arena;   /* for the work at hand */
	struct arena *lasting; /* for its members */
	const struct run *run;
	const char *folder;
	int dir, tree;
	int host; /* -1 when the workspace is no longer where it was */
	const char *workspace;
	struct owner owner;
	int version;
	bool is_layer;      /* the tree is an overlay's upper layer */
	bool is_git_folder; /* the host's folder as a whole */
	bool is_synced;
	bool is_in_use;            /* processes run in it, as only its supervisor knows */
	bool is_whole_copy;        /* and so worth keeping for the next run */
	size_t added_entries;      /* at the last comparison */
	uint64_t superseded_bytes; /* kept for undo, of versions that the run itself had written */
	int64_t started;           /* by the clock that files have */
	struct sweep_plan sweep_plan;
	/* Below the workspace, and sorted without regard to case. */
	string_list hidden, guarded, pinned;
	string_list program_folders; /* on the host; the sandbox can read them, and not write */
	referral_list referrals;     /* known only to its supervisor */
	/* Where the host has changed since it was last followed. If NULL, that may be anywhere. */
	const string_list *unfollowed;
	original_list baseline; /* in the order of path_compare */
	struct stamp saved;     /* of the baseline's file, as it was last read or written */
	/* For a supervisor that has other work: called for each entry, and false once the run ends.
	 */
	bool (*pause)(void *user);
	void *user;
};

#define NO_STAGE ((struct stage){ .dir = -1, .tree = -1, .host = -1 })

enum {
	WAIT_FOR_LOCK = -1
};

/* flock() that fails with EWOULDBLOCK after a wait. */
int flock_within(int fd, int operation, int timeout_ms);

/* Opens all but the baseline. Returns 1, or 0 if the run has no such stage now, or -1. */
int stage_open(struct arena *arena, const struct run *run, const char *folder, struct stage *stage,
	       struct error *err);
/* The same with the baseline, and locked until it is closed. Fails with EWOULDBLOCK after a wait.
 */
int stage_take(struct arena *arena, const struct run *run, const char *folder, int timeout_ms,
	       struct stage *stage, struct error *err);
/* Locks an open one again, and takes in what an export has changed meanwhile. */
int stage_relock(struct stage *stage, int timeout_ms, struct error *err);
void stage_unlock(const struct stage *stage);
void stage_close(struct stage *stage);
/* Whether the run has any stage, and so changes that wait once it has ended. */
bool run_has_stage(const struct run *run);

/* Takes what holds changes back from the plan of the whole sandbox. */
void stage_adopt_plan(struct stage *stage, const struct sweep_plan *sweep_plan);
/* is_durable waits for the disk. */
int stage_save_baseline(struct stage *stage, bool is_durable, struct error *err);
int stage_save_header(struct stage *stage, struct error *err);
/* Needs no lock. */
int stage_mark_incomplete(const struct stage *stage, bool is_incomplete, struct error *err);
bool stage_is_incomplete(const struct stage *stage);
/* Makes it litter, which stage_drop then removes. */
int stage_disown(const struct run *run, const char *folder, struct error *err);
/* Also removes one that was only half made or half removed. */
int stage_drop(const struct run *run, const char *folder, struct error *err);

static inline struct original *stage_find(const struct stage *stage, const char *path)
{
	return originals_find(&stage->baseline, path);
}

static inline void stage_pause(const struct stage *stage)
{
	if (stage->pause)
		stage->pause(stage->user);
}

bool paths_have(const string_list *sorted, const char *path);
/* A stored list of originals. */
int baseline_read(struct arena *arena, int dir, int version, original_list *list,
		  struct error *err);
/* Of a struct stage, in its version. Returns -1 with errno set. */
int baseline_write(int fd, const void *user);
