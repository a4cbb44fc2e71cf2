/* Unpacks verified layers, and the archives that hold images, in confined processes. */
#pragma once

#include "programs/image/extract.h"
#include "programs/image/hash.h"
#include "rootfs/part.h"

#define LARGEST_IMAGE (256 * GIB)
#define LAYER_TYPE "application/vnd.oci.image.layer.v1.tar"

struct layer {
	struct blob blob;
	struct digest content; /* of the tar within; empty until it is known */
};
typedef VEC(struct layer) layer_list;

/* The layers that an image's two documents name. */
int layers_read(struct arena *arena, const json_t *manifest, const json_t *config,
		layer_list *layers, struct error *err);
/* How much these layers may unpack to. max_size is 0 for the usual bound. */
uint64_t allowance_for(uint64_t packed, uint64_t max_size);
/* Returns -1. */
int fail_too_big(uint64_t allowance, uint64_t packed, struct error *err);
/* Runs a job that extracts the file, and fills in or checks *content. job needs no work or input.
 */
int layer_unpack(int file, struct job job, const struct extraction *how, const char *doing,
		 struct digest *content, struct report *report, struct error *err);
/*
 * Returns 1, or 0 at the first sign that the tar is a root file system, or -1. A *max_size of 0
 * becomes the archive's bound, since the layers in it may have grown once already.
 */
int unpack_archive_of_images(int file, int folder, uint64_t *max_size, struct error *err);
/* The media type that the file's first bytes call for. Fails for what OCI has no type for. */
const char *layer_type_of(int file, struct error *err);
