/* The writable copy of a base image that set-up works in. Its files belong to subordinate ids. */
#pragma once

#include "programs/image/draft.h"
#include "programs/image/pack.h"
#include "sandbox/run.h"

struct setup_root {
	struct setup setup; /* first, so that its callback finds the rest */
	uint64_t allowed;   /* bytes */
	uint64_t at_most;   /* its size at the last walk, and all that the disk has lost since */
	uint64_t free_bytes;
};

/* Unpacks the base with its own owners and modes. */
int setup_root_make(struct draft *draft, const struct image *base, const struct policy *policy,
		    struct setup_root *root, struct error *err);
/* Walks all of it. Returns 1 if it has grown by more than limits.disk, 0, or -1. */
int setup_root_is_over(struct setup_root *root, struct error *err);
/* Writes it as a tar, without the mount points that the base did not have. */
int setup_root_pack(struct setup_root *root, const struct image *base, const struct policy *policy,
		    int tar, struct error *err);
/* For a draft's folder, which need not have one. */
int setup_root_remove(int draft, struct error *err);

/* build_secrets.c: the values that set-up is given and that no image may hold. */
secret_list secrets_of(struct arena *arena, const struct policy *policy);
/* debian.c: stores a fresh base. mirror may be NULL. */
int debian_bootstrap(struct draft *draft, const char *suite, const char *mirror, struct error *err);
