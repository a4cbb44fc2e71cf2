/* The guest's end of the sync: it receives the copies, and sends back their changes. */
#pragma once

#include "confine/cgroup.h"
#include "wire/sync.h"

/* What differs between a microVM and an engine's container. */
struct guest {
	int root; /* of the workload's view */
	struct cgroups cgroups;
	int landlock;
	int init; /* a pidfd of the workload's PID 1 if that is another process, or -1 */
	/* Makes the place for the workload, and fills in the above. */
	int (*prepare)(struct guest *guest, struct arena *arena, const struct guest_setup *setup,
		       struct error *err);
	/* Returns once no process of the workload can write any more. */
	void (*end_workload)(struct guest *guest);
};

/* Returns when the stream closes, which a failure leads to as well. */
void sync_serve(int stream, struct guest *guest);

/* sync_changes.c: one folder's changes since they were last sent. */
struct followed;
/* What is there now counts as sent. */
struct followed *followed_open(int top, const char *at, const struct guest_setup *setup,
			       struct error *err);
/* See tracker_doubt_file. The path is absolute, and may lie elsewhere. */
void followed_doubt(struct followed *followed, const char *path, uint64_t most);
/* Takes in what has changed, without sending it. */
int followed_update(struct followed *followed, struct error *err);
/* As of that update: whether a change at the path waits to be sent, or below it unless is_kept. */
bool followed_has_changed(const struct followed *followed, const char *path, bool is_kept);
int followed_send(struct followed *followed, const struct sync_sender *sender, struct error *err);
/* Only what it can without opening up a closed entry, which could undo the workload's chmod.
 * A large file waits until it has rested. */
int followed_send_gently(struct followed *followed, const struct sync_sender *sender,
			 struct error *err);
/* Whether what has been sent may be half of a rename. */
bool followed_is_torn(const struct followed *followed);
/* Once nothing writes any more: also what no event has shown. */
int followed_send_rest(struct followed *followed, const struct sync_sender *sender,
		       struct error *err);
