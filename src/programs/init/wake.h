/* gVisor tells its file watchers only of what is done inside, so the host's changes are mimed. */
#pragma once

#include "base/tracker.h"

/* Leaves the file as it is. */
void wake_watchers(const char *path, enum change_kind kind);
