/*
 * Copies that are kept between runs, so that the next only refreshes one. Each is a folder in the
 * state folder's copies-v1/, with a tree and a baseline, and belongs to one run at a time.
 */
#pragma once

#include "workspace/view/stage.h"

/* Makes a kept copy the stage's folder, and reads its baseline. Returns whether there was one. */
bool pool_take(struct stage *stage);
/* Whether a copy of this size, on this file system, is kept. */
bool pool_wants(const struct stage *stage);
/*
 * Takes the tree of that name out of the stage's folder, and removes the run's traces from it. The
 * stage's baseline is used up.
 */
void pool_put(struct stage *stage, const char *name);
/* Removes those that were last used before that time or a week ago, and the oldest of too many. */
void pool_prune(int store, int64_t before_ms);
