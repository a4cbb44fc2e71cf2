/*
 * buildah hands each RUN to its runtime, which is cordon-init, and that hands it to the build on
 * the host. Each payload but the first is a message.
 */
#pragma once

#define BUILD_FOLDER "/build"
#define BUILD_CONTEXT "/context"
#define BUILD_BASES "/bases"
#define BUILD_STORAGE BUILD_FOLDER "/storage"
#define BUILD_WORK BUILD_FOLDER "/work"
#define INSTRUCTION_SOCKET "instructions"

enum {
	LARGEST_BUNDLE = 4 << 20
};

enum instruction_message {
	/* To the build. */
	INSTRUCTION_BUNDLE = 1, /* the runtime's config.json */
	INSTRUCTION_MOUNT,      /* errno; with a detached mount, unless that failed */

	/* From it. */
	INSTRUCTION_OPEN = 101, /* whether it is to be read-only; a path that the bundle names */
	INSTRUCTION_DONE,       /* the exit status */
};
