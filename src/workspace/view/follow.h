/*
 * Brings the host's files into a view: all that a new copy needs, what a kept one lacks, and later
 * each edit. It compares the host with the baseline, and leaves alone what the sandbox has changed.
 */
#pragma once

#include "base/tracker.h"
#include "workspace/view/crossing.h"
#include "workspace/view/writer.h"

#define INWARD_DRAFT DRAFT_PREFIX "in" DRAFT_SUFFIX

struct followed_change {
	const char *path;
	enum change_kind kind;
};

struct follower {
	struct stage *stage; /* the lists below are in its arena */
	struct view_writer writer;
	struct crossing crossing;
	string_list covered; /* by other mounts */

	/* Before the sandbox starts. */
	struct share *share; /* gets the guards of the view */
	bool (*is_cancelled)(const void *user);
	const void *user;

	/* While it runs. */
	bool may_need_objects; /* the view has changes that the host has not got */

	original_list updates;
	VEC(struct followed_change) changes;
	string_list postponed;   /* to be tried again */
	referral_list referrals; /* new ones, by their paths on the host, and unsorted */
	string_list notices;
	int64_t added_bytes, newest_change;
	size_t unreadable;
	bool has_hidden_more;
};

/* One path at which the host differs from the baseline. */
struct step {
	const char *path;
	const struct original *host, *old; /* either may be NULL */
	bool is_skipped, is_done;
	struct step *renamed_to; /* where the host now has the old file */
	bool is_renamed;         /* it is such a place */
	const char *waiting;     /* and the view's file has this name at the top meanwhile */
};
typedef VEC(struct step) step_vec;

/* follow_start.c. The listing is used up. */
int follow_start(struct follower *follower, original_list *listing, struct error *err);
/* follow.c. Looks at and below each path. It fails only where a secret could otherwise show. */
int follow_paths(struct follower *follower, string_list paths, struct error *err);
/* In an overlay: hides the path at once if it has a secret's name. It changes no baseline. */
int follow_hide(struct follower *follower, const char *path, struct error *err);

/* follow_learn.c: what the host's links and git's config now say of other files. */
int learn_from_links(struct follower *follower, const original_list *links, struct error *err);
/* For the links at and below a path that is never brought in. */
int learn_from_hidden(struct follower *follower, const char *path, struct error *err);
int learn_from_config(struct follower *follower, const struct original *config, struct error *err);

/* follow_overlay.c */
/* Makes the overlay show nothing of the host's there, now or later. */
int hide_in_overlay(struct follower *follower, const char *path, struct error *err);
int announce_removal(int folder, const char *name, mode_t mode);
int cover_stale_folder(struct follower *follower, const char *path);

/* follow_rename.c. Where a step of it fails, the file is removed and copied anew. */
void host_renames_find(const struct follower *follower, step_vec *steps);
/* Takes the view's file from its old name, and gives it the new one. */
void host_rename_begin(struct follower *follower, const struct step *step);
bool host_rename_finish(const struct follower *follower, const struct step *step, int folder,
			const char *name);
/* Removes those whose new names did not come in. */
void host_renames_end(const struct follower *follower, const step_vec *steps);

/* follow_step.c, for follow_start.c and follow.c. */
/* Whether the file must be judged again, though it has not changed. */
bool is_due(const struct follower *follower, const struct original *old);
/* Adds a step for each difference between two sorted lists. */
void find_steps(const struct follower *follower, const original_list *host,
		const original_list *known, step_vec *steps);
/* Each of these notes the path's new original. Failures are -1 with errno set, unless err is given.
 */
int step_remove(struct follower *follower, const struct step *step);
int step_leave_out(struct follower *follower, const struct original *host, bool is_for_good,
		   struct error *err);
enum brought {
	BROUGHT_FAILED = -1,
	BROUGHT_IN,
	BROUGHT_NOTHING, /* it has changed again, or is gone */
	BROUGHT_SECRET,
	BROUGHT_UNREADABLE
};
enum brought step_bring(struct follower *follower, const struct step *step, struct error *err);
/* Whether the sandbox has changed what is at the step's path. */
bool view_has_changed(const struct stage *stage, const char *path, const struct original *old);
