/* A process can supervise only one sandbox, so each further one gets a child. */
#pragma once

#include "sandbox/run.h"

struct supervisor {
	pid_t pid; /* 0 if there is none to wait for */
	pid_t parent;
	int report; /* a memfd, so that the child never waits for a reader */
};

/* Returns as fork does. */
pid_t supervisor_fork(struct supervisor *supervisor);
/* In the child: leaves the terminal, whose Ctrl-C is the parent's, and stops if that dies. */
void supervisor_stand_apart(const struct supervisor *supervisor);
/* In the child: leaves the result for the parent. It exits if it cannot. */
void supervisor_report(const struct supervisor *supervisor, const json_t *result);
/* In the parent, once it has reaped the child: the result, or NULL if that left none. */
json_t *supervisor_collect(struct supervisor *supervisor);

/* Runs the sandbox in this process, and returns its result. */
json_t *supervise_here(struct arena *arena, const struct store *store, const struct run_spec *spec);
/* The same in a child, with this as its stdin. Returns NULL if the child died. */
json_t *supervise_in_child(struct arena *arena, const struct store *store,
			   const struct run_spec *spec, struct slice input, struct error *err);
