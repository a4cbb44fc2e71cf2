/*
 * A staged workspace as it is stored in a run's folder:
 *   staged/tree/       the copy; once the run has ended, only what differs
 *   staged/baseline    what copy and workspace last had in common
 *   staged/stage.json  the format's version, and what an export holds back; without it the rest
 *                      is litter, so it is written last and removed first
 *   staged/incomplete  there while a guest's changes may have come back only in part
 *   staged/exporting   the host folder that an export is working in
 */
#pragma once

#include "base/units.h"
#include "record/store.h"
#include "workspace/scan/sweep_plan.h"
#include "workspace/view/entry.h"

#define STAGE_FOLDER "staged"
#define STAGE_TREE "tree"
/* For the baseline, and again for the changes. */
#define STAGE_MOST_ENTRIES 5000000
#define STAGE_MOST_PATH_BYTES GIB

enum {
	STAGE_VERSION = 1
};

/* An original's flags. These values are stored. */
enum {
	HAS_DIGEST = 1 << 0,
	LEFT_OUT = 1 << 1, /* it is hidden, so its absence from the copy is no deletion */
	SETTLED = 1 << 2,  /* it is unchanged for good, whatever the copy has there */
	OF_INDEX = 1 << 3, /* the digest is that of git_index_digest */
};

struct original {
	const char *path;
	mode_t mode;
	unsigned flags;
	off_t size;
	struct stamp in_copy, on_host;
	uint8_t digest[DIGEST_LEN];
	bool seen, differs; /* in the last comparison */
};
typedef VEC(struct original) original_list;

struct stage {
	struct arena *arena;
	const struct run *run;
	int dir, tree;
	int host; /* -1 when the workspace is no longer where it was */
	const char *workspace;
	uid_t owner;
	gid_t group;
	struct sweep_plan sweep_plan;
	/* Below the workspace, and sorted without regard to case. */
	string_list hidden, guarded, pinned;
	original_list baseline; /* in the order of path_compare */
};
#define NO_STAGE ((struct stage){ .dir = -1, .tree = -1, .host = -1 })

enum {
	WAIT_FOR_LOCK = -1
};

/* flock() that fails with EWOULDBLOCK after a wait. */
int flock_within(int fd, int operation, int timeout_ms);
/* Opens all but the baseline. Returns 1, or 0 if the run has no staged workspace now, or -1. */
int stage_open(struct arena *arena, const struct run *run, struct stage *stage, struct error *err);
/* The same with the baseline, and locked until it is closed. Fails with EWOULDBLOCK after a wait.
 */
int stage_take(struct arena *arena, const struct run *run, int timeout_ms, struct stage *stage,
	       struct error *err);
void stage_unlock(const struct stage *stage);
void stage_close(struct stage *stage);
int stage_save_baseline(struct stage *stage, struct error *err);
/* For a new stage, whose sweep plan is given separately. */
int stage_save(struct stage *stage, const struct sweep_plan *sweep_plan, struct error *err);
/* Needs no lock. */
int stage_mark_incomplete(const struct stage *stage, bool is_incomplete, struct error *err);
bool stage_is_incomplete(const struct stage *stage);
/* Also removes one that was only half made or half removed. */
int stage_drop(const struct run *run, struct error *err);

struct original *stage_find(const struct stage *stage, const char *path);
bool paths_have(const string_list *sorted, const char *path);
/* For elements that start with their path: a folder comes directly before all that it holds. */
int compare_paths(const void *left, const void *right);
/* Counts one more path against the limits. */
int stage_check_size(size_t count, size_t *bytes, const char *path, struct error *err);
