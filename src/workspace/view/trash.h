/* Removing a large tree takes seconds, so it is moved aside and left to a process of its own. */
#pragma once

#include "record/store.h"

/* The state folder that the run lies in. */
int run_open_store(const struct run *run);
/* Removes an entry of the state folder. It need not exist. */
int trash_put(const struct run *run, int dir, const char *name, struct error *err);
int trash_put_in(int store, int dir, const char *name, struct error *err);
/* Waits for whoever is emptying the trash, and removes what is left. */
int trash_empty(int store, struct error *err);
/*
 * Returns 0 in a process that nobody waits for, and that has only these descriptors.
 * Returns 1 in the caller, or -1.
 */
int detach_helper(const int *kept, size_t count);
/* For a few entries in the run's folder, which are not worth a process. trash_tidy removes some. */
int trash_put_small(const struct run *run, const char *name, struct error *err);
void trash_tidy(int store);
