/* An overlay cannot rename a folder of its lower layer, or truly link a file there, so cordon-init
 * helps. */
#pragma once

#include "base/error.h"

/* For all processes that are started later. */
int renames_start(struct error *err);
