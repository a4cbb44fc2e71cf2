/* How cordon-egress, -broker and -parser confine themselves, before they read a hostile byte. */
#pragma once

#include "confine/restrict.h"

/* It leaves root, can reach no file, and dies with its supervisor. */
int confine_helper(const struct sock_fprog *filter, struct error *err);
