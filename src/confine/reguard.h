/* Brings the guards of a sandbox that is already running in line with a newer plan. */
#pragma once

#include "confine/jail.h"

struct reguard {
	/* Set by the caller. */
	const struct jailed *process;
	const struct view *view; /* as it was launched */
	struct identity identity;
	int root, landlock;

	/* Holds masks and pins. It is in the sandbox's namespace, but no path leads to it. */
	int store;
	dev_t store_device, scratch_device;
};

struct reguard_order {
	struct view wanted; /* the shares whose guards are to be in place, and files to rewrite */
	/* Nothing runs inside, so the plan is complete, and the guards that it lacks are lifted. */
	bool is_idle;
};

/* Call it before anything has run inside. */
int reguard_open(struct reguard *reguard, struct error *err);
/* Changes only what differs. After a failure nothing may start inside until a call has worked. */
int reguard_apply(const struct reguard *reguard, const struct reguard_order *order,
		  struct error *err);
void reguard_close(struct reguard *reguard);

/* These two need only the caller's members, and a place in LIVE_MOUNTS. The share is read-only. */
int reguard_add_share(const struct reguard *reguard, struct share *share, struct error *err);
int reguard_remove_share(const struct reguard *reguard, const char *at, struct error *err);

/* The rest is for the parts of this module. */

/* Whether the file is a mask. */
static inline bool is_cover(const struct reguard *reguard, const struct stat *st)
{
	return st->st_dev == reguard->store_device || st->st_dev == reguard->scratch_device;
}

/* reguard_stale.c: the paths inside of the guards that are no longer wanted, outermost first. */
int find_stale_guards(struct arena *arena, const struct reguard *reguard, const share_list *wanted,
		      string_list *stale, struct error *err);

/* reguard_inside.c: these run in a child that has joined the sandbox's namespaces. */
int make_guard_store(const struct reguard *reguard, struct error *err); /* returns a descriptor */
int attach_live_share(const struct reguard *reguard, const struct share *share, int tree,
		      struct error *err);
int detach_live_share(const struct reguard *reguard, const char *at, struct error *err);
int renew_guards(const struct reguard *reguard, const struct reguard_order *order,
		 const string_list *stale, struct error *err);
