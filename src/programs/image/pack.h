/* Writes a folder as a tar, sorted by name, so that the same files give the same bytes. */
#pragma once

#include "programs/image/worker.h"

struct packing {
	uid_t own_user; /* is written as root */
	gid_t own_group;
	struct progress *progress; /* may be NULL */
};

/* Leaves out sockets, devices, FIFOs, and what other file systems hold. */
int pack(int root, int out, const struct packing *packing, struct report *report,
	 struct error *err);
