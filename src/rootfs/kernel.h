/*
 * Kernels for virtual machines, in the state folder:
 *   kernels/HEX/kernel.json   the format's version and each file's digest; HEX is its own digest
 *   kernels/HEX/vmlinux       an ELF file
 *   kernels/HEX/NAME.ko       the modules
 */
#pragma once

#include "record/store.h"
#include "rootfs/digest.h"

#define KERNELS_FOLDER "kernels"
#define KERNEL_MANIFEST "kernel.json"
#define KERNEL_PROGRAM "vmlinux"
#define MODULE_SUFFIX ".ko"

enum {
	KERNEL_STORE_VERSION = 1,
	MOST_KERNEL_MODULES = 64,
	LONGEST_MODULE_NAME = 55 /* the kernel's own bound */
};

struct kernel_module {
	const char *name; /* without .ko */
	int fd;
};

struct kernel {
	struct digest digest;
	const char *release; /* or NULL */
	int dir;             /* under a shared lock, so that it cannot be removed */
	int vmlinux;
	VEC(struct kernel_module) modules; /* in load order, uncompressed */
};
#define NO_KERNEL ((struct kernel){ .dir = -1, .vmlinux = -1 })

/*
 * Takes only a whole digest. Checks the manifest against it, and each file against the manifest; a
 * file is hashed again only if it has changed. Close the kernel before its arena is freed.
 */
int kernel_open(struct arena *arena, const struct store *store, const char *digest,
		struct kernel *kernel, struct error *err);
void kernel_close(struct kernel *kernel);

/* The same, but it hashes every file, and writes nothing. */
int kernel_open_rehashing(struct arena *arena, const struct store *store, const char *digest,
			  struct kernel *kernel, struct error *err);
bool kernel_is_stored(const struct store *store, const char *digest);
bool is_module_name(const char *text);
