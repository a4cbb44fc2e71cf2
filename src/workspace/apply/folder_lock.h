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
};

/* Waits for whoever has this real path, a folder above it or one below it; at most 10 minutes. */
int folder_lock_take(struct folder_lock *lock, const char *path, struct error *err);
void folder_lock_release(struct folder_lock *lock);
