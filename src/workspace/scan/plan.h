/* From a policy and one walk of each grant to the mounts and guards of a sandbox. */
#pragma once

#include "base/account.h"
#include "confine/identity.h"
#include "rootfs/catalog.h"
#include "workspace/git/config.h"
#include "workspace/git/index.h"
#include "workspace/scan/changes.h"
#include "workspace/scan/forbidden.h"
#include "workspace/scan/sweep_plan.h"
#include "workspace/toolchains/toolchains.h"
#include "workspace/view/original.h"

/* The entries that an index needs, if git is to take their masks for unchanged files. */
struct index_update {
	const char *git_folder;
	struct git_index wanted;
};

/* What the scan saw of a root that gets a private view. */
struct listing {
	original_list entries;  /* sorted. What the view must not have is LEFT_OUT */
	const char *no_overlay; /* why an overlay would not behave like the folder, or NULL */
	size_t path_bytes;
};

struct plan {
	/* Set by the caller. */
	const struct policy *policy;
	const char *state_path;
	string_list own_files;     /* what cordon relies on, to be protected if a grant covers it */
	struct changes *changes;   /* NULL when they are not wanted */
	const struct image *image; /* NULL for none */
	string_list variables;     /* the broker's, as NAME=VALUE */
	bool wants_listings;
	known_files own_secrets; /* what a running sandbox has written, and may go on reading */
	/* Or NULL. Called once the grants are accepted and `identity` is known, before their walk.
	 */
	void (*checked)(void *user);
	bool (*is_cancelled)(const void *user); /* or NULL; asked now and then during the walk */
	void *user;

	share_list shares;            /* one for each of sweep.rules.roots, in that order */
	VEC(struct listing) listings; /* likewise */
	struct toolchains toolchains; /* empty until toolchains_find */
	struct forbidden forbidden;
	struct identity identity;
	struct account account; /* whom the work runs as */
	const char *login;      /* the same, as cordon-init finds it in a writable root */
	struct sweep_plan sweep;
	string_list git_excludes;
	string_list git_includes;    /* granted files that git reads as settings, under any name */
	git_settings git_passed;     /* from files that a repository includes, and the view lacks */
	string_list git_folders;     /* those in writable or private roots */
	string_list git_filters;     /* the names of those that the repositories define */
	string_list tracked_secrets; /* left visible, since git has the same content */
	string_list tracked_masks;   /* in private views: hidden, though git tracks them */
	string_list notices;         /* for the operator, at once */
	string_list hints;           /* for the operator, if the command fails */
	VEC(struct index_update) index_updates;
	size_t edited_count; /* of the hidden files, those that git tracks */
	size_t hidden_count, protected_count;
};

/* user.c. Fills in the account, from the identity and the policy. */
int plan_find_user(struct arena *arena, struct plan *plan, struct error *err);
/* Checks the grants themselves, without walking them. */
int plan_check(struct arena *arena, struct plan *plan, struct error *err);
/* On success the sweep plan has descriptors, which the sweep or sweep_plan_close releases. */
int plan_make(struct arena *arena, struct plan *plan, struct error *err);
/* Makes the index_updates: in the tree of that root's view, or with NULL in the shared folders. */
int plan_update_indexes(const struct plan *plan, const struct granted_root *viewed, int tree,
			struct error *err);
/* Where a host path shows inside, or NULL. */
const char *path_inside(struct arena *arena, const struct plan *plan, const char *host_path);
