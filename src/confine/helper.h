/* How cordon-egress and cordon-broker confine themselves, before they read a byte from inside. */
#pragma once

#include "confine/restrict.h"

/* It leaves root, can reach no file, and dies with its supervisor. */
int confine_helper(const struct sock_fprog *filter, struct error *err);
