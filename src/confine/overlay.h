/* An overlay over a host folder, mounted for the workload's user before any jail exists. */
#pragma once

#include "confine/identity.h"

#define OVERLAY_UPPER "tree"
#define OVERLAY_WORK "work"

struct overlay_plan {
	const struct identity *identity;
	const struct share *lower;
	const char *masks;  /* a folder of whiteouts, which lies over that */
	const char *folder; /* has OVERLAY_UPPER and OVERLAY_WORK */
};

struct overlay {
	int for_jail, own; /* two detached mounts, so that the jail's guards lie on only one */
	int context;
	pid_t mounter;
	int report; /* until overlay_await */
};

#define NO_OVERLAY ((struct overlay){ .for_jail = -1, .own = -1, .context = -1, .report = -1 })

/* Returns at once. Until overlay_await, the upper folder may be filled. */
int overlay_begin(const struct overlay_plan *plan, struct overlay *overlay, struct error *err);
int overlay_await(struct overlay *overlay, struct error *err);
/* Makes it look up again each name that no process is using. */
void overlay_forget_names(const struct overlay *overlay);
void overlay_close(struct overlay *overlay);
