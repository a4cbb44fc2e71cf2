/* The files from which an image is built. */
#pragma once

#include <sys/stat.h>

#include "compose/project.h"
#include "record/store.h"

#define COMPOSE_FOLDER "compose"
enum {
	CONTEXT_MAX_ENTRIES = 1000000
};

/* Opens an absolute path that has no link in it. kind is S_IFREG or S_IFDIR. */
int open_source(const char *path, mode_t kind, struct error *err);
/* A hash of the Dockerfile and the context. It reads them only if their stat data has changed. */
const char *sources_hash(struct arena *arena, const struct store *store, const struct build *build,
			 struct error *err);
