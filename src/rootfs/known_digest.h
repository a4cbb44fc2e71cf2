/* The digest of a runtime's program or a kernel's file, for each launch. */
#pragma once

#include "record/store.h"

/* Hashing takes half as long as gVisor takes to start, so it is kept until the file changes. */
const char *known_digest(struct arena *arena, const struct store *store, int file,
			 struct error *err);
