/*
 * Takes a kernel out of Debian packages, a bzImage or an ELF file. All of this runs in a worker,
 * which leaves in its root the kernel, the modules that a guest needs, and these two files.
 */
#pragma once

#include <archive.h>

#include "programs/image/worker.h"
#include "rootfs/kernel.h"

#define FOUND_RELEASE "release" /* empty if it is not known */
#define FOUND_ORDER "order"     /* the modules' names, each ending in a NUL */

#define LARGEST_KERNEL_SOURCE (512 * MIB)
#define LARGEST_KERNEL_FILE (256 * MIB)
#define RELEASE_CHARACTERS ALPHANUMERIC ".+-_~"
enum {
	LONGEST_RELEASE = 64,
	MOST_KERNEL_SOURCES = 8
};

/* The files that the job's input holds, one after another. Several must all be packages. */
struct kernel_files {
	size_t count;
	uint64_t sizes[MOST_KERNEL_SOURCES];
	const char *names[MOST_KERNEL_SOURCES];
};

/* A job. user points to a struct kernel_files. */
int unpack_kernel(const void *user, struct report *report, struct error *err);

/* The rest is shared by source.c and package.c. */
struct kernel_source {
	struct arena *arena;
	struct report *report;
	uint64_t allowance, spent; /* bytes that it unpacks to */
	const char *release;       /* or NULL */
};

int source_charge(struct kernel_source *source, uint64_t bytes, struct error *err);
/* A reader of one stream, compressed once with this filter, which the caller then opens. */
struct archive *new_inflater(int filter, struct error *err);
void free_reader(struct archive **reader);
/* Appends the current entry's content, and charges for it. */
int source_read_entry(struct kernel_source *source, struct archive *reader, struct buf *out,
		      struct error *err);
/* Undoes the compression that the first bytes show, if any. */
int source_inflate(struct kernel_source *source, struct slice packed, struct buf *out,
		   struct error *err);
int source_keep(const char *name, struct slice bytes, struct error *err);
/* For an ELF file or a bzImage. */
int source_keep_kernel(struct kernel_source *source, struct slice bytes, struct error *err);
