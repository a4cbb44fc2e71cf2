/* The signatures that are stored with an image. Storing one says nothing: each launch checks it. */
#pragma once

#include "programs/image/oci.h"

#define LARGEST_SIGNATURE (64 * KIB)
enum {
	/* Half, so that a registry cannot use up the room for the operator's own. */
	MOST_TAKEN_SIGNATURES = 64,
	MOST_SIGNATURES = 128,
	MOST_SIGNATURE_DOCUMENTS = 1024
};

/* dir is an image's folder. Fails with the code EMLINK if it holds that many others. */
int signature_store(int dir, const json_t *record, size_t most, struct error *err);
/* An array of its records, with null for each that cannot be read. */
json_t *signatures_load(int dir);
/* Adds the draft's to a stored image. */
int signatures_merge(const struct draft *draft, int dir, struct error *err);

/* Whether a manifest's layer may be a signature, going by what the manifest says. */
bool is_signature_layer(const json_t *manifest, const json_t *layer);
/* Adds to the draft those that the manifest or index with this digest holds for its image. */
int signatures_take(struct draft *draft, const struct oci_source *source, const char *digest,
		    struct error *err);
/* The same for those that `cosign save` leaves among the blobs without listing them. */
int signatures_take_unlisted(struct draft *draft, const struct oci_source *source,
			     struct error *err);
