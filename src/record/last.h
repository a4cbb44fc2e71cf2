/*
 * What `last` means in a folder: the newest run whose workspace is or contains it, or that was
 * started from it. An index of links answers that without reading every run's log.
 */
#pragma once

#include "record/store.h"

/* Makes a new run the last one of the current folder and of its workspace, which may be NULL. */
int last_note(const struct store *store, const char *id, const char *workspace);
int last_find(const struct store *store, struct run *run, struct error *err);
/* After runs were removed: their folders' next newest runs take their places. */
void last_prune(const struct store *store);
