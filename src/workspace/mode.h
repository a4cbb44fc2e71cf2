/* What differs between the values of workspace.mode. Only this folder includes it. */
#pragma once

#include "workspace/workspace.h"

/* All but open_top are optional. */
struct workspace_ops {
	bool is_shared;      /* the host's own folder shows inside */
	bool stores_changes; /* so `finish` lists them, by a comparison */
	bool is_scratch;     /* it is part of the scratch space, and mounts may lie below it */
	int (*begin)(struct workspace *workspace, struct error *err);
	/* The top folder, as the supervisor can follow changes in it; -1 with errno set. */
	int (*open_top)(const struct workspace *workspace);
	uint64_t (*first_size)(const struct workspace *workspace);
	/* Enforces limits.disk, if check_at has come or is_forced. */
	void (*check_growth)(struct workspace *workspace, bool is_forced);
	/* If so, it also ends the run. */
	bool (*has_filled_disk)(struct workspace *workspace);
	/* Whether an export would hold back the change at this path below the workspace. */
	bool (*holds_back)(const struct workspace *workspace, const char *path);
	/* Stores whether a guest's changes may have come back only in part. */
	int (*mark_incomplete)(struct workspace *workspace, bool is_incomplete, struct error *err);
	void (*release)(struct workspace *workspace);
	int (*finish)(struct workspace *workspace, struct error *err);
	void (*close)(struct workspace *workspace);
};

/* staged.c */
extern const struct workspace_ops staged_mode;

/* sync.c. Where the sandbox shares the host's folders, none of these is needed. */
int sync_attach(struct workspace *workspace, struct error *err);
/* In a coroutine: brings back what has changed. Returns whether all came. */
bool sync_pull(struct workspace *workspace, bool outlasts_stop);
void sync_pull_last(struct workspace *workspace);
void sync_tick(struct workspace *workspace, struct loop *loop);
