/* Unpacks verified layers, and the archives that hold images, in confined processes. */
#pragma once

#include "programs/image/extract.h"
#include "programs/image/hash.h"

#define LARGEST_IMAGE (256 * GIB)
#define LAYER_TYPE "application/vnd.oci.image.layer.v1.tar"
enum {
	MOST_LAYERS = 256
};

struct layer {
	struct blob blob;
	struct digest content; /* of the tar within; empty until it is known */
};
typedef VEC(struct layer) layer_list;

struct unpacking {
	int blobs, root;
	const struct identity *owners; /* NULL makes the tree that a run reads */
	uint64_t max_size;             /* 0 for the usual bound */
	uint64_t bytes, entries;       /* counted as it goes */
};

/* The layers that an image's two documents name. */
int layers_read(struct arena *arena, const json_t *manifest, const json_t *config,
		layer_list *layers, struct error *err);
/* Fills in each layer's content, or checks it where it is known. */
int layers_unpack(layer_list *layers, struct unpacking *unpacking, struct error *err);
/*
 * Returns 1, or 0 at the first sign that the tar is a root file system, or -1. A *max_size of 0
 * becomes the archive's bound, since the layers in it may have grown once already.
 */
int unpack_archive_of_images(int file, int folder, uint64_t *max_size, struct error *err);
/* The media type that the file's first bytes call for. Fails for what OCI has no type for. */
const char *layer_type_of(int file, struct error *err);
