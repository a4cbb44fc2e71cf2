/* Runs git on a run's changes. The host's git must never read them, so it gets a sandbox. */
#pragma once

#include "record/store.h"
#include "workspace/options.h"

struct git_script {
	const struct run *run;
	enum inheritance kind;
	const char *text; /* for sh, in which `git` runs no hook */
	string_list arguments;
	struct slice input;

	struct buf output;
	struct run helper; /* the sandbox's own run, with what git has written */
	const struct store *store;
};

#define NO_GIT_SCRIPT ((struct git_script){ .helper = NO_RUN })

int git_script_run(struct arena *arena, const struct store *store, struct git_script *script,
		   struct error *err);
/* Removes the sandbox's run. */
void git_script_close(struct git_script *script);
