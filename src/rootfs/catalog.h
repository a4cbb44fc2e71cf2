/*
 * The image store, in the state folder:
 *   images/HEX/content/oci/    the image as an OCI layout; HEX is its manifest's digest
 *                              Its layers are links into parts/ (see rootfs/part.h)
 *   images/HEX/content/root/   in version 1 only, which shares nothing: its layers, unpacked
 *   images/HEX/image.json      the format's version, sizes, and the seal on the content
 *   images/HEX/indexes/        indexes that list it; images/INDEX_HEX links to it
 *   images/HEX/signatures/, scan.json
 *   images/HEX/disk.*, engine-id  what microVMs and engines are given; made again when missing
 *   images/names.json          tags, which only help a person find a digest
 *   images/drafts/             imports under way, each locked by its process
 */
#pragma once

#include "base/trees.h"
#include "rootfs/part.h"

#define IMAGES_FOLDER "images"
#define IMAGE_CONTENT "content"
#define IMAGE_ROOT IMAGE_CONTENT "/root"
#define IMAGE_LAYOUT IMAGE_CONTENT "/oci"
#define IMAGE_BLOBS IMAGE_LAYOUT "/blobs/sha256"
#define IMAGE_ABOUT "image.json"
#define IMAGE_INDEXES "indexes"
#define IMAGE_SIGNATURES "signatures"
#define IMAGE_SCAN "scan.json"
#define IMAGE_DISK "disk.erofs"
#define IMAGE_DISK_STAMP "disk.stamp"
#define IMAGE_DISK_LOCK "disk.lock"
#define IMAGE_ENGINE_ID "engine-id"
#define IMAGE_NAMES "names.json"
#define IMAGE_DRAFTS "drafts"
/* In the state folder: the layers that Dockerfiles have made, for each user who owns a context. */
#define BUILDS_FOLDER "builds"
#define BUILD_CONTEXTS "contexts"

enum {
	IMAGE_STORE_VERSION = 1,
	IMAGE_FOLDER_VERSION = 2,
	SHORTEST_DIGEST_START = 6
};

struct image {
	struct digest digest; /* of the manifest */
	struct digest named;  /* as it was asked for: the same, or an index that lists it */
	const char *path;
	int dir; /* under a shared lock, so that it cannot be removed */
	json_t *about, *manifest, *config;
	/* Its files: these folders below trees_folder, the top one first. */
	const char *trees_folder;
	string_list tree_paths;
	tree_list trees;
	part_list parts; /* that hold them; none for version 1, whose tree has no true owners */
};
#define NO_IMAGE ((struct image){ .dir = -1 })

/* Takes only a whole digest. Checks the manifest and the configuration against it. */
int image_open(struct arena *arena, const struct store *store, const char *digest,
	       struct image *image, struct error *err);
void image_close(struct image *image);
/* The digest of the manifest that a stored digest stands for. */
int image_resolve(struct arena *arena, const struct store *store, const char *named,
		  struct digest *digest, struct error *err);
/* Whether the index is stored with the image, has that digest, and leads to the image. */
bool image_is_listed_by(const struct image *image, const struct digest *index);
/* The same. next gets the entry by which it does: the image's digest, or a further index's. */
bool image_listed_through(const struct image *image, const struct digest *index,
			  struct digest *next);
/* The member "config" of its configuration: Env, User, WorkingDir and so on. */
const json_t *image_settings(const struct image *image);
/* The NAME=VALUE entries of its configuration. */
string_list image_variables(struct arena *arena, const struct image *image);
/* An object from name to digest; empty if there is none. */
json_t *image_names(const struct store *store);

bool is_image_name(const char *text);

/* The kernels, or the images without the indexes that lead to them. */
string_list stored_digests(struct arena *arena, const struct store *store, const char *folder);
