/*
 * What images share, each in a folder of its own below parts/ in the state folder:
 *   blob-HEX/content/blob     a layer as it came; HEX is its digest
 *   tree-HEX/content/root/    what a layer changes, as an overlay's layer; HEX is its chain id
 *   tree-HEX/content/owners   the true owners and modes, of it and all below (base/owners.h)
 *   .../part.json             the format's version, sizes, and the seal on the content
 */
#pragma once

#include "record/store.h"
#include "rootfs/digest.h"

#define PARTS_FOLDER "parts"
/* It exists while some may belong to no image. */
#define PARTS_IN_DOUBT PARTS_FOLDER "/.in-doubt"
#define PART_ABOUT "part.json"
#define PART_BLOB "content/blob"
#define PART_ROOT "content/root"
#define PART_OWNERS "content/owners"

enum {
	PART_VERSION = 1,
	MOST_LAYERS = 256
};

struct part {
	const char *name;
	int dir;
	json_t *about;
};
typedef VEC(struct part) part_list;
#define NO_PART ((struct part){ .dir = -1 })

const char *blob_part_name(struct arena *arena, const struct digest *blob);
/* Names the layer whose tar has this digest, over the tree with that name, or over NULL. */
const char *tree_part_name(struct arena *arena, const char *below, const struct digest *content);
/* One for each layer of a configuration, the lowest first. Empty if that is malformed. */
string_list tree_part_names(struct arena *arena, const json_t *config);
/* parts is the folder of them all, or a draft's. Fails with errno set. */
int part_open(int parts, const char *name, struct part *part);
void part_close(struct part *part);
void parts_close(part_list *parts);

/* Whether a tree holds all the layers up to its own, and so lies over no other. */
static inline bool part_is_whole(const struct part *part)
{
	return json_get_bool(part->about, "whole");
}
