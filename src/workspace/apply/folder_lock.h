/*
 * Makes writers of a host folder take turns. The locks are on the folders themselves, so they hold
 * across users and state folders, and leave nothing behind.
 */
#pragma once

#include "base/arena.h"
#include "base/error.h"

struct folder_lock {
	struct arena arena;
	VEC(int) fds;
	int timeout_ms; /* of folder_lock_try */
};

/* Waits for whoever has this real path, a folder above it or one below it; at most 10 minutes. */
int folder_lock_take(struct folder_lock *lock, const char *path, struct error *err);
/* The same, but it says nothing, and goes without what it cannot get in that time. */
void folder_lock_try(struct folder_lock *lock, const char *path, int timeout_ms);
void folder_lock_release(struct folder_lock *lock);
