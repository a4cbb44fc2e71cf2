/* What differs between the values of workspace.mode. Only this folder includes it. */
#pragma once

#include "workspace/workspace.h"

struct workspace_ops {
	bool is_shared;      /* the host's own folder shows inside */
	bool stores_changes; /* so they are listed by a comparison, and not by what requests did */
	bool is_scratch;     /* it is part of the scratch space, and mounts may lie below it */
	/* The top folder, as the supervisor can follow changes in it; -1 with errno set. */
	int (*open_top)(const struct workspace *workspace);
};

/* sync.c. Where the sandbox shares the host's folders, none of these is needed. */
int sync_attach(struct workspace *workspace, struct error *err);
/* In a coroutine: brings back what it can while a process runs, in case the guest is lost. */
void sync_pull_ahead(struct workspace *workspace);
/* In a coroutine: brings back what has changed. Returns whether all came. */
bool sync_pull(struct workspace *workspace, bool outlasts_stop);
/* In a coroutine: gives the guest what the jail's view has at these paths. Returns whether it did.
 */
bool sync_push(struct workspace *workspace, const string_list *paths);
void sync_pull_last(struct workspace *workspace);
void sync_tick(struct workspace *workspace, struct loop *loop);
