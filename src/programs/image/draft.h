/*
 * An image that is being made, in a locked folder of its own. One rename puts it in the store, so
 * an import that fails or is killed leaves the store as it was.
 */
#pragma once

#include "programs/image/layers.h"
#include "rootfs/catalog.h"

#define MANIFEST_TYPE "application/vnd.oci.image.manifest.v1+json"
#define CONFIG_TYPE "application/vnd.oci.image.config.v1+json"
#define INDEX_TYPE "application/vnd.oci.image.index.v1+json"
/* Beside the image while it is made: archives and downloads. */
#define DRAFT_SCRATCH "scratch"
#define DRAFT_IMAGE "image"
#define DRAFT_PARTS "parts"

struct draft {
	struct arena *arena;
	const struct store *store;
	const char *id, *path;
	int dir, scratch, image, blobs;
	uint64_t max_size; /* 0 for the usual bound */
	int parts;         /* the store's, under a shared lock, so that none is swept */
	layer_list layers; /* once they are unpacked */
	string_list
		trees; /* the paths of those layers' parts, here or in the store, the top first */
	uint64_t bytes, entries;

	const char *name;           /* for `image list`, or NULL */
	struct digest manifest;     /* set by draft_finish_* */
	string_list indexes;        /* the digests of those that lead to it, the outermost first */
	size_t signature_documents; /* that were asked for */
};
#define NO_DRAFT ((struct draft){ .dir = -1, .scratch = -1, .image = -1, .blobs = -1, .parts = -1 })

int draft_open(struct arena *arena, const struct store *store, struct draft *draft,
	       struct error *err);
/* With no image in it, for draft_swallow. */
int draft_open_bare(struct arena *arena, const struct store *store, struct draft *draft,
		    struct error *err);
/* Removes all that was not committed. */
void draft_close(struct draft *draft);
/* Removes the drafts of processes that have gone. Returns whether it could. */
bool drafts_sweep(const struct store *store);
/* Moves a stored image or kernel into the draft, so that it goes with it. */
int draft_swallow(struct draft *draft, bool is_kernel, const struct digest *digest,
		  struct error *err);

/* Copies a file, or links one that lies in the scratch folder. expected may be NULL. */
int draft_add_file(struct draft *draft, int file, bool is_scratch, const struct blob *expected,
		   struct blob *blob, struct error *err);
int draft_add_bytes(struct draft *draft, struct slice bytes, struct blob *blob, struct error *err);
/* From the innermost outward. */
int draft_add_index(struct draft *draft, struct slice bytes, struct error *err);
/* Whether the store has this manifest already, so that nothing needs unpacking. */
bool draft_is_stored(const struct draft *draft, const struct digest *manifest);

/* Names the manifest, which is among the blobs. */
int draft_finish(struct draft *draft, const struct blob *manifest, const char *type,
		 struct error *err);
/* Writes a manifest for a configuration and layers that are among the blobs. */
int draft_finish_with(struct draft *draft, const struct blob *config, const layer_list *layers,
		      struct error *err);
/* Unpacks one tar as a further layer of base, or with NULL, as the whole root. */
int draft_finish_with_layer(struct draft *draft, const struct image *base, int tar, bool is_scratch,
			    struct error *err);
/* Also merges its index, signatures and name into an image that is stored already. */
int draft_commit(struct draft *draft, struct error *err);

/* unpack.c */
/* Unpacks the layers that the store lacks. Fills in each one's content, or checks it. */
int draft_unpack(struct draft *draft, layer_list *layers, struct error *err);
/* Unpacks them all, with the lowest `whole` of them in one tree, and uses no stored tree. */
int draft_unpack_afresh(struct draft *draft, layer_list *layers, size_t whole, struct error *err);
/* Makes a stored image's layer one of the draft's blobs. */
int draft_borrow_layer(struct draft *draft, const struct image *from, const struct layer *layer,
		       struct error *err);

/* parts.c */
/* Seals the draft's trees, and moves them into the store. */
int parts_store_trees(struct draft *draft, struct error *err);
/* The same for its layers' blobs, which become links. */
int parts_store_blobs(struct draft *draft, struct error *err);
/* Notes that some parts may be left over. */
void parts_doubt(const struct store *store);
/* Then moves those that no image has into the draft, unless an import is under way. */
void parts_sweep(const struct draft *draft);
bool parts_are_in_doubt(const struct store *store);

/* Points the name at the digest; with NULL, drops all names and links that lead nowhere. */
int store_name(const struct store *store, const char *name, const char *digest, struct error *err);
json_t *descriptor_of(const char *type, const struct blob *blob);
/* Writes oci-layout and an index.json of these descriptors, which it takes over. */
int write_layout(int dir, json_t *descriptors, struct error *err);
