/* What a trial needs beside the runtime. All of it lies in a scratch state folder. */
#pragma once

#include "base/tool.h"
#include "runtime/runtime.h"

#define TRIAL_PROGRAM "/cordon-init"
enum {
	TRIAL_TIMEOUT_MS = 20000
};

/* cordon itself, with no policy. */
struct tool trial_tool(struct arena *arena, const struct store *scratch);
/* Each returns a digest, or NULL. */
const char *trial_image_make(struct arena *arena, const struct store *scratch, struct error *err);
/* Copies the kernel that the operator stored last. */
const char *trial_kernel_lend(struct arena *arena, const struct store *scratch, struct error *err);
void trial_image_remove(struct arena *arena, const struct runtime *runtime,
			const struct store *scratch, const char *digest);
