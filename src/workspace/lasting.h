/* The folders that last between a project's runs: its caches, and an agent's home. */
#pragma once

#include "workspace/workspace.h"

/* Both add shares to a view that is otherwise filled, the home first. */
int lasting_add_home(struct workspace *workspace, struct error *err);
int lasting_add_caches(struct workspace *workspace, struct error *err);
/* home.c. Once the view has all its shares: makes room for them, and adds a client's settings. */
int home_prepare(struct workspace *workspace, struct error *err);
/* Once nothing runs. Empties a cache that is over its limit, and lets other runs have both. */
void lasting_finish(struct workspace *workspace);
