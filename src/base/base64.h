#pragma once

#include "base/arena.h"
#include "base/buf.h"

const char *base64_of(struct arena *arena, struct slice bytes, bool for_url);
/* Appends to out. */
bool base64_read(const char *text, struct buf *out);
