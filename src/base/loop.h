/*
 * An event loop over descriptors and timers. Nothing stays registered: before each wait, its parts
 * say what they wait for now, so no stale entry can outlive a part's state.
 */
#pragma once

#include <poll.h>
#include <stdint.h>

#include "base/arena.h"

struct watcher {
	int fd; /* -1 is passed over */
	short events;
	void (*handle)(void *user, short events); /* NULL where the next tick does the work */
	void *user;
	bool is_ready; /* it has work left, so it is called without a wait */
};

struct loop {
	struct arena *arena;
	/* Before each wait. `tick` does what is due, and `watch` then names the descriptors. */
	void (*tick)(void *user, struct loop *loop);
	void (*watch)(void *user, struct loop *loop);
	void *user;
	int64_t now, wake_at; /* on the steady clock */
	VEC(struct watcher) watchers;
	VEC(struct pollfd) events;
};

/* For the next wait. Handlers run in this order, and must not block. */
void loop_watch(struct loop *loop, struct watcher watcher);
/* Whether that time has come. If not, the next wait ends by then. A time of 0 never comes. */
bool loop_is_due(struct loop *loop, int64_t at);
/* The next wait ends by then, at once if that has passed. */
void loop_wake_at(struct loop *loop, int64_t at);
void loop_wake_in(struct loop *loop, int64_t ms);
/* Returns 1 once is_done says so, 0 at end_at (which may be 0 for never), or -1 with errno set. */
int loop_run(struct loop *loop, bool (*is_done)(void *user), void *user, int64_t end_at);
