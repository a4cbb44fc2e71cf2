/* Whether a policy lets a sandbox start from its image. */
#pragma once

#include "policy/policy.h"
#include "rootfs/catalog.h"

/* What cordon-image is called with, before a digest and the keys, to check a signature. */
#define CHECK_SIGNATURE_WORD "--check-signature"
#define UNPACK_WORD "--unpack" /* before the digest of an image of version 1 */
#define SWEEP_WORD "--sweep"

/*
 * Opens the policy's image, if it has one, and checks its seal, signature and scan. On success
 * *facts is what the record says of it, or NULL without an image.
 */
int image_admit(struct arena *arena, const struct store *store, const struct policy *policy,
		struct image *image, json_t **facts, struct error *err);
/* Has cordon-image remove what killed imports and builds have left, if there is anything. */
int image_sweep(struct arena *arena, const struct store *store, struct error *err);
/* The place of a scanner's word in severity_names, or SEVERITY_UNKNOWN. */
enum severity severity_named(const char *word);
