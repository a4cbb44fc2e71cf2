/* What a run's folder keeps for later runs and exports, beside its stages. */
#pragma once

#include "workspace/view/stage.h"

/* Its waiting changes have passed to that run. */
int note_resumed(const struct run *run, const char *heir, struct error *err);
/* Fails, and names the run that has them, if they have. */
int check_not_resumed(const struct run *run, struct error *err);

/* The commit that HEAD names in a view, or NULL. `git` is a linked worktree's stage, or NULL. */
const char *view_head(struct arena *arena, const struct stage *work, const struct stage *git);
/* Keeps that, since a settled stage no longer has the refs that did not change. */
void note_head(const struct run *run, const char *commit);
/* "" if HEAD named no commit, and NULL if none was noted. */
const char *noted_head(struct arena *arena, const struct run *run);
