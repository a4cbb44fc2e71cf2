/* The supervisor's side of a guest that works on copies (see wire/sync.h). */
#pragma once

#include "base/tool.h"
#include "runtime/jailing.h"

/* In the run's folder: what a runtime needs while it runs, and nothing that outlasts it. */
#define GUEST_FOLDER "guest"
#define COPIES_FOLDER GUEST_FOLDER "/mounts"
#define OWN_ROOT_FOLDER GUEST_FOLDER "/root"

void runtime_ends_close(struct runtime_ends *ends);

struct guest_setup plan_guest(struct arena *arena, const struct launch *launch);
/* Room for the workspace to pass limits.disk, so that the limit is met before the room is full. */
uint64_t workspace_room(const struct launch *launch);
/* For a tool that reads the image, all of which it then finds at the top tree's path. */
void tool_show_image(struct tool *tool, const struct image *image);
const char *run_path(struct arena *arena, const struct launch *launch, const char *name);
/* Makes GUEST_FOLDER, with a copy of each read-only mount under its number in COPIES_FOLDER. */
int copy_mounts(struct arena *arena, const struct launch *launch, const struct guest_setup *setup,
		struct boundary *boundary, struct error *err);

/* Starts cordon-bridge on these ends, and returns once the guest has taken the setup. */
int guest_sync_begin(struct arena *arena, const struct launch *launch, struct guest_setup *setup,
		     struct runtime_ends *ends, struct boundary *boundary, struct error *err);
int guest_sync_fill(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		    struct error *err);

/* inner_jail.c: a guest that lies on the host, in a jail of its own beside the bridge's. */
static inline bool needs_inner_jail(const struct launch *launch)
{
	return launch->policy->image.writable || launch->remote;
}

struct inner_jail {
	struct guest_setup setup;
	struct view view;
	struct jail jail;
	int mapped;
};
/* Fills in all but the jail's program and its confinement. The cgroups must be there. */
int inner_jail_plan(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		    bool has_all_ids, struct inner_jail *guest, struct error *err);
int inner_jail_start(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		     struct inner_jail *guest, struct error *err);

/* How long cordon-bridge has, once the sync has closed, to say why. */
enum {
	CAUSE_TIMEOUT_MS = 2000
};
/* Counts a request that has been posted. Returns the time. */
int64_t guest_sync_expect(struct sync *sync);
int guest_sync_handle(struct arena *arena, struct sync *sync, const struct frame *frame,
		      struct error *err);
/* Fails if the guest has been silent for too long, or has taken too long in all. */
int guest_sync_check_time(const struct sync *sync, int64_t asked_at, int silence_ms,
			  struct error *err);
