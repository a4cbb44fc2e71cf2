/* An overlay's upper layer, as it lies in the state folder. Failures are -1 with errno set. */
#pragma once

#include "base/trees.h"
#include "workspace/view/stage.h"

enum showing {
	SHOWS_HOST,    /* whatever the host has there, if anything */
	SHOWS_OWN,     /* an entry of the layer */
	SHOWS_NOTHING, /* it was deleted, or a folder above it was */
};

/* Whether nothing of the host's shows in this folder of the layer. */
bool layer_is_opaque(int handle);
int layer_make_opaque(int tree, const char *path);
enum showing layer_look(int tree, const char *path);
int layer_add_whiteout(int folder, const char *name);
/* Whether layer_masks has a whiteout for it, if it is hidden. */
bool layer_masks_cover(const char *path);
/*
 * A folder of whiteouts for the usual names of secrets and of git's locks, which then never show,
 * even for a moment. It leaves out those that the view is to have. Returns its path, or NULL.
 */
const char *layer_masks(struct arena *arena, const struct store *store,
			const original_list *listing, bool is_git_folder, struct error *err);
