/*
 * Saved states of QEMU guests that had just booted, in snapshots/ of the state folder. None has
 * seen an image, a workspace or a command. They are a cache, and can be removed at any time.
 */
#pragma once

#include "runtime/vm/vm.h"

#define SNAPSHOTS_FOLDER "snapshots"

/* Differs whenever anything that the saved state depends on does. NULL after a failure. */
const char *snapshot_name(struct vm *vm, struct error *err);
/* These talk to QEMU over its control socket. */
int snapshot_save(struct vm *vm, int control, const char *name, struct error *err);
int snapshot_restore(struct vm *vm, int control, int snapshot, struct error *err);
/* Removes all but the `kept` that were used last, and any that was not used since that time. */
void snapshots_prune(const struct store *store, size_t kept, int64_t since_ms);
