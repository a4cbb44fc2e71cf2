/* An overlay cannot rename a folder of its lower layer, so cordon-init first makes it anew. */
#pragma once

#include "base/error.h"

/* For all processes that are started later. */
int renames_start(struct error *err);
