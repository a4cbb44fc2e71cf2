/* Keeps the host's copies of a guest's files current. Otherwise each of these does
 * nothing. */
#pragma once

#include <stdbool.h>

struct sandbox;

/* Brings back what has changed. A failure ends the run. */
void workspace_sync_pull(struct sandbox *sandbox);
/* For struct inside: makes one path in the jail's view what it is in the guest now. */
void workspace_sync_path(void *user, const char *path, bool with_content);
/* When the sync is readable. */
void workspace_sync_read(struct sandbox *sandbox);
/* Kills the workload, and brings back its last changes. Returns why not all came, or NULL. */
const char *workspace_sync_finish(struct sandbox *sandbox);
