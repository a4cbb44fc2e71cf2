/* A run whose changes a command is about to carry to the host. */
#pragma once

#include "client/call.h"

struct run_access {
	struct arena *arena;
	struct run run;
	bool is_live;
	struct call supervisor; /* while it is open, nothing starts in a live sandbox */
	const char *workspace;  /* as its record names it; "" for none */
};

#define NO_ACCESS ((struct run_access){ .run = NO_RUN, .supervisor = NO_CALL })

/* Fails if any process runs inside. */
int access_open(struct arena *arena, const struct store *store, const char *reference,
		struct run_access *access, struct error *err);
/* Logs an `export` or an `undo`. Takes over fields. */
int access_record(struct run_access *access, const char *event, json_t *fields, struct error *err);
void access_close(struct run_access *access);

/* As for git, a path starts at the current folder if that is within the root. */
const char *named_path(struct arena *arena, const char *root, const char *word);
/*
 * What a word names below one of the run's roots; otherwise its whole path, which matches nothing.
 * A linked worktree's top and its .git both name all of its repository.
 */
const char *named_below(struct arena *arena, const char *workspace, const char *root,
			const char *word);
