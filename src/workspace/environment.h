/* What a sandbox is given beside the host's files: its /etc, its home and its environment. */
#pragma once

#include "record/store.h"
#include "wire/message.h"
#include "workspace/scan/plan.h"

#define GIT_EXCLUDES CORDON_FOLDER "/git-excludes"

/* Adds the shares, files and links. */
int environment_fill_view(struct arena *arena, const struct plan *plan, const struct store *store,
			  struct view *view, struct error *err);
/* environment_git.c. Adds git's settings to the view's files, and readies its indexes for the
 * plan's masks. */
int environment_add_git(struct arena *arena, const struct plan *plan, struct view *view,
			struct error *err);
/* Adds a notice if the workspace lies over files of the image. */
void environment_announce_cover(struct arena *arena, struct plan *plan);
/* Where requests start, and their relative paths. */
const char *environment_top(struct arena *arena, const struct plan *plan);
/* NULL where it follows from each command's user. */
const char *environment_home(struct arena *arena, const struct plan *plan);
/* Fills in the working folder and the environment. */
void environment_for_command(struct arena *arena, const struct plan *plan, const char *run_id,
			     struct spawn *spawn);
/* entry is NAME=VALUE, and replaces any other of that name. */
void environment_put(struct arena *arena, string_list *env, const char *entry);
