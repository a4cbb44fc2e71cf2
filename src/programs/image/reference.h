/* An image in a registry, as the operator names it. */
#pragma once

#include "rootfs/digest.h"

#define REGISTRY_TRANSPORT "docker://"

struct reference {
	const char *repository, *tag;
	struct digest pinned; /* or empty */
};

int reference_parse(struct arena *arena, const char *word, struct reference *reference,
		    struct error *err);
