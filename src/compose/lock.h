/*
 * Which digest each service runs. In the state folder:
 *   compose/KEY.json   a lock; KEY is a hash of the services' tags and of how they are built
 *   compose/KEY.busy   held by whoever prepares it
 *   compose/seen/      the hash of a build's sources, with that of their stat data
 */
#pragma once

#include "compose/project.h"
#include "record/store.h"

enum {
	LOCK_VERSION = 1
};

struct pin {
	const char *digest;  /* or NULL */
	const char *sources; /* their hash, for a service that is built */
};

struct lock {
	const struct store *store;
	const struct project *project;
	const char *key;
	struct pin pins[COMPOSE_MAX_SERVICES]; /* in the order of the services */
};

static inline struct pin *lock_pin(struct lock *lock, const struct compose_service *service)
{
	return &lock->pins[service - lock->project->services.at];
}

/* The pins stay empty. */
struct lock lock_of(struct arena *arena, const struct store *store, const struct project *project);
/* Waits for any other process that prepares the same. Returns a descriptor to hold. */
int lock_take(struct arena *arena, const struct lock *lock, struct error *err);
/* Fills in the pins, if it was ever stored. */
int lock_read(struct arena *arena, struct lock *lock, struct error *err);
int lock_write(struct arena *arena, const struct lock *lock, struct error *err);
/* 1 if the service's pin can run, 0 with the reason in *err if it must be prepared, or -1. */
int lock_holds(struct arena *arena, struct lock *lock, const struct compose_service *service,
	       struct error *err);
