/* Compares two texts by their lines. */
#pragma once

#include "base/buf.h"

/*
 * Appends the hunks of a unified patch, with three lines of context. It has the fewest changed
 * lines possible, unless finding those would take long.
 */
void hunks_add(struct buf *out, struct slice old, struct slice new);
