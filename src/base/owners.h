/*
 * A stored tree belongs to one user, and all of it is readable. Where an entry's true owner, mode
 * or capabilities differ, a list has them: a text "UID GID MODE CAPABILITIES /PATH" and a NUL for
 * each.
 */
#pragma once

#include <sys/stat.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/units.h"

#define CAPABILITY_ATTRIBUTE "security.capability"
#define LARGEST_OWNERS (256 * MIB)

struct ownership {
	unsigned uid, gid;
	mode_t mode; /* with its type */
	uint8_t capabilities[24];
	size_t capabilities_len;
	const char *path; /* absolute */
};

/* The permissions that an entry with this type and mode has in a stored tree. */
mode_t stored_mode(mode_t mode);
void owners_add(struct buf *list, const struct ownership *entry);
bool owners_take(struct slice *list, struct ownership *entry);
/* Rewrites a list with only the last word on each path, and only where a stored tree differs. */
void owners_settle(struct buf *list);
/* Gives one entry in a folder all that. Fails with errno set. */
int ownership_apply(int folder, const char *name, const struct ownership *entry);
/* As root, on an overlay over the tree. What later layers have removed is passed over. */
int owners_apply(int root, int file, struct error *err);
