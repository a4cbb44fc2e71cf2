/* Writes a tar stream's entries below "/". Only a worker, whose root is the image's, calls this. */
#pragma once

#include <archive.h>

#include "programs/image/worker.h"

#define MOST_ENTRIES 5000000
#define TOO_BIG "it unpacks to more than is allowed"

struct extraction {
	bool keeps_owners; /* and modes; otherwise the tree is as base/owners.h says */
	bool lists_owners; /* on stdout, for every entry */
	bool has_lower;    /* an earlier layer is there, which whiteouts act on */
	/* Stops at the first name that an archive of images would not have. */
	bool expects_images;
	uint64_t allowance; /* bytes */
	uint64_t entries_before;
};

/*
 * Counts bytes and entries in the report. It says whether the stream was read to its end, and after
 * a failure whether the allowance was the cause.
 */
int extract(struct archive *tar, const struct extraction *how, struct report *report,
	    struct error *err);
