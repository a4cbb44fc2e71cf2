/* cordon-init's part in a writable root. */
#pragma once

#include "base/error.h"
#include "wire/sync.h"

/* Takes the folder of the root's changes from the jail, which has made the root. */
int own_root_adopt(struct error *err);
/* Under runsc: makes the root, with the mounts at these places, and moves into it. */
int own_root_enter(char **places, struct error *err);
/* That folder, or -1. */
int own_root_changes(void);
/* Gives the workload's user its home and its copies. */
int own_root_hand_over(int root, const struct guest_setup *setup, struct error *err);
