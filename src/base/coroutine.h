/*
 * Work that has to wait in mid-step, as when a rule reads a file that is still in a guest. It runs
 * on a stack of its own, so the event loop goes on meanwhile. Coroutines run one at a time, in the
 * order in which they were started.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct coroutine {
	void (*work)(void *user); /* may call coroutine_yield */
	void (*done)(void *user); /* afterwards, on the loop's stack; may be NULL */
	void *user;
	struct coroutine *next;
};

/* A zeroed one runs each coroutine at once, as a plain call, which then must not yield. */
struct scheduler {
	struct stack *stack;
	struct coroutine *first;
	uint64_t serial; /* of the coroutine that began last */
	bool is_running, is_suspended;
};

int scheduler_open(struct scheduler *scheduler, struct error *err);
/* Lets the suspended coroutine go on, and then those behind it, until one yields. */
void scheduler_resume(struct scheduler *scheduler);
void scheduler_close(struct scheduler *scheduler);

/* The coroutine must stay in place until `done` is called, which may be before this returns. */
void coroutine_start(struct scheduler *scheduler, struct coroutine *coroutine);
void coroutine_yield(struct scheduler *scheduler);
