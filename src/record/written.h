/* The host's folders that a run could change, so that none passes for an install later. */
#pragma once

#include "record/store.h"

#define WRITTEN_FOLDER "written-v1"

int written_note(const struct store *store, const char *folder);
/* The link that stands for this real path or a folder above it, or NULL. */
const char *written_find(struct arena *arena, const char *state_path, const char *path);
/* Forgets the folders that are gone. */
void written_prune(const struct store *store);
