/*
 * Keeps an image's content as it was stored, and tells cheaply whether it still is. The kernel
 * advances a change time on any write, link or chmod, and no call sets one back. So the seal is
 * the newest change time in the tree, and anything newer was changed.
 */
#pragma once

#include "rootfs/catalog.h"

/*
 * For the folder of an image or a part. Adds "seal" to about, which the caller stores. A tree keeps
 * its modes, and an overlay would pass on its immutable flag, so only other content is locked.
 */
int seal_make(int dir, json_t *about, bool locks, struct error *err);
/* Looks at all of a part's entries. */
int seal_check_part(const struct part *part, struct error *err);
/* Looks at the entries nearest the top, and at all of them when that is due or asked for. */
int seal_check(const struct image *image, bool thoroughly, struct error *err);
/* Looks at all entries, and leaves no note of that for launches. */
int seal_inspect(const struct image *image, struct error *err);
/* Makes launches look at all entries, until such a look finds nothing. */
void seal_doubt(const struct image *image);
/* Lets a folder that may hold sealed content be removed. */
int seal_lift(int dir, struct error *err);
