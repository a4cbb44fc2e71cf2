/* Scope-bound ownership: the declaration shows who frees or closes. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define array_each(item, array) \
	for (__typeof__ (&(array)[0])(item) = (array); (item) < (array) + ARRAY_LEN(array); \
	     (item)++)
/* Whether the condition holds in some round of the loop, which then ends. */
#define ANY(loop, ...) \
	({ \
		bool any_holds = false; \
		loop if ((any_holds = (__VA_ARGS__))) break; \
		any_holds; \
	})
#define array_any(item, array, ...) ANY(array_each(item, array), __VA_ARGS__)
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* Keeps errno, so that a failing function can clean up on its way out. */
static inline void close_fd(int *fd)
{
	int saved = errno;
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}

static inline void free_pointer(void *pointer)
{
	free(*(void **)pointer);
}

static inline int take_fd(int *fd)
{
	int taken = *fd;
	*fd = -1;
	return taken;
}

#define AUTO(release) __attribute__((cleanup(release), unused))
#define auto_close AUTO(close_fd)
#define auto_free AUTO(free_pointer)
