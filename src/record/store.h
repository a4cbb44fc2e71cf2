/*
 * The state folder:
 *   runs/ID/   a run's audit log, result and held files
 *   live/ID    what must be undone if the run's supervisor dies; locked while it lives
 *   names/     links from a name to an id
 *   last-v1/   links from a folder to its newest run
 *   homes/     named home folders
 *   projects/  caches, agents' homes and lasting grants; see project.h
 *   verified/  what `cordon verify` has found
 */
#pragma once

#include "base/error.h"
#include "base/json.h"

enum {
	RECORD_VERSION = 1,
	RUN_ID_LEN = 12
};

struct store {
	const char *path;
	int fd;
};

struct run {
	char id[RUN_ID_LEN + 1];
	int dir;
	int live; /* the locked entry in live/, or -1 */
};
#define NO_RUN ((struct run){ .dir = -1, .live = -1 })

const char *store_path(struct arena *arena, struct error *err);
int store_open(struct arena *arena, struct store *store, struct error *err);
int store_open_at(struct arena *arena, const char *path, struct store *store, struct error *err);
/* Where a confidential guest keeps what it serves. */
const char *store_path_in_memory(struct arena *arena);
void store_close(struct store *store);
/* "FOLDER/NAME", below the state folder. */
struct entry_path {
	char text[96];
};
struct entry_path entry_path(const char *folder, const char *name);

int check_run_name(const char *name, struct error *err);
/* Gives it that id, or a random one for NULL, and its live entry. No command lists it yet. */
int run_reserve(const struct store *store, const char *id, struct run *run, struct error *err);
/* Then makes its folder. name and workspace may be NULL. is_last lets `last` name it. */
int run_establish(const struct store *store, const char *name, bool is_last, const char *workspace,
		  struct run *run, struct error *err);
/* Both at once. */
int run_create(const struct store *store, const char *name, const char *workspace, struct run *run,
	       struct error *err);
/* Lets RUN/NAME stand for the run with that id. */
int run_note_peer(const struct run *run, const char *name, const char *id, struct error *err);
/* reference is an id, a unique prefix of one, a name, or "last", and with /NAME that one's peer. Or
 * it is BATCH/TASK, or a task that is running. */
int run_find(const struct store *store, const char *reference, struct run *run, struct error *err);
int run_open(const struct store *store, const char *id, struct run *run);
void run_close(struct run *run);
/* Removes a finished run's folder. */
int run_remove(const struct store *store, const char *id, struct error *err);
void store_prune_names(const struct store *store);

/* Makes and locks the entry for that id, or for a random one if it is NULL. Sets errno. */
int live_create(const struct store *store, const char *id, struct run *run);
/* Adds the object's keys to the live entry. Takes over notes. */
int live_note(const struct run *run, json_t *notes, struct error *err);
/* NULL, with errno set, if it cannot be read. */
json_t *live_read(const struct run *run);
/*
 * Whether someone holds the entry. *pid is 0 for a holder in another PID namespace. An entry that
 * cannot be examined counts as held, with a *pid of -1 and errno set.
 */
bool live_owner(const struct store *store, const char *id, pid_t *pid);
/* True in the entry of a sandbox that was launched ahead, and is not yet a run. */
#define WARM_NOTE "warm"
/* Not for that sandbox's own supervisor, which would lose its lock. */
bool live_is_warm(const struct store *store, const char *id);
/* Takes the entry of a run whose supervisor is gone. Returns whether it did, or -1. */
int live_claim(const struct store *store, const char *id, struct run *run, struct error *err);
/* Waits until nobody holds the entry. */
void live_wait(const struct store *store, const char *id);
void live_release(const struct store *store, struct run *run);
/* Whether the run has ended, and its judge has yet to. */
bool run_awaits_verdict(const struct run *run);
/* The run of that judge, or NULL if there is none just now. */
const char *run_live_judge(struct arena *arena, const struct store *store, const char *id);
