#include "base/coroutine.h"

#include <sys/mman.h>
#include <ucontext.h>

enum {
	GUARD_SIZE = 1 << 20,
	STACK_SIZE = 8 << 20 /* as the main thread has */
};

/* It grows down, towards the guard. */
struct stack {
	char guard[GUARD_SIZE], bytes[STACK_SIZE];
	ucontext_t inner, outer;
};

/* makecontext passes no pointers. */
static const struct coroutine *beginning;

static void begin(void)
{
	beginning->work(beginning->user);
}

int scheduler_open(struct scheduler *scheduler, struct error *err)
{
	struct stack *stack = mmap(NULL, sizeof *stack, PROT_READ | PROT_WRITE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
	scheduler->stack = stack == MAP_FAILED ? NULL : stack;
	return !scheduler->stack || mprotect(stack->guard, GUARD_SIZE, PROT_NONE) < 0
		       ? fail_errno(err, "cannot make a stack")
		       : 0;
}

/* This is swapcontext, at which AddressSanitizer would print a warning among the run's output. */
static void swap(ucontext_t *from, const ucontext_t *to)
{
	volatile bool is_back = false;
	getcontext(from);
	if (is_back)
		return;
	is_back = true;
	setcontext(to);
}

static void switch_to_first(struct scheduler *scheduler)
{
	struct stack *stack = scheduler->stack;
	if (!scheduler->is_suspended) {
		getcontext(&stack->inner);
		stack->inner.uc_stack = (stack_t){ .ss_sp = stack->bytes, .ss_size = STACK_SIZE };
		stack->inner.uc_link = &stack->outer;
		makecontext(&stack->inner, begin, 0);
		beginning = scheduler->first;
		scheduler->serial++;
	}
	scheduler->is_suspended = false;
	swap(&stack->outer, &stack->inner);
}

void scheduler_resume(struct scheduler *scheduler)
{
	if (scheduler->is_running)
		return;
	scheduler->is_running = true;
	for (struct coroutine *first; (first = scheduler->first);) {
		switch_to_first(scheduler);
		if (scheduler->is_suspended)
			break;
		scheduler->first = first->next;
		if (first->done)
			first->done(first->user);
	}
	scheduler->is_running = false;
}

void scheduler_close(struct scheduler *scheduler)
{
	if (scheduler->stack)
		munmap(scheduler->stack, sizeof *scheduler->stack);
	scheduler->stack = NULL;
}

void coroutine_start(struct scheduler *scheduler, struct coroutine *coroutine)
{
	if (!scheduler->stack) {
		coroutine->work(coroutine->user);
		if (coroutine->done)
			coroutine->done(coroutine->user);
		return;
	}
	struct coroutine **last = &scheduler->first;
	while (*last)
		last = &(*last)->next;
	coroutine->next = NULL;
	*last = coroutine;
	if (!scheduler->is_suspended)
		scheduler_resume(scheduler);
}

void coroutine_yield(struct scheduler *scheduler)
{
	scheduler->is_suspended = true;
	swap(&scheduler->stack->inner, &scheduler->stack->outer);
}
