/* A delegated scope from systemd: this user's manager, or for root the system's. */
#pragma once

#include "base/arena.h"

/* The folder with the sockets of this user's manager. */
const char *user_runtime_folder(struct arena *arena);
/* Has this process moved to a new scope of that name. Returns whether it is there. */
bool scope_enter(struct arena *arena, const char *name);
