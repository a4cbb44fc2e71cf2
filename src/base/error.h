/* A failure is -1 (or NULL) and one sentence that gains context on its way up. */
#pragma once

#include <stdbool.h>

#include "base/cleanup.h"

enum exit_status {
	EXIT_ANSWER_NO = 1,
	EXIT_LIMIT = 124,
	EXIT_REFUSED = 125,
	EXIT_CANNOT_EXECUTE = 126,
	EXIT_NOT_FOUND = 127,
	EXIT_SIGNAL_BASE = 128,
};

struct error {
	int code; /* an errno value, or 0 */
	char text[2048];
};

void error_format(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3, 4);
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
void error_append(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Such an errno says nothing about the file or the peer, so it must not pass for their absence. */
static inline bool is_shortage(int code)
{
	return code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOBUFS;
}

static inline int failure(void)
{
	return -1;
}

/* Each of these is -1, so that `return fail(...)` reads as one step. */
#define fail(err, ...) (error_format(err, 0, __VA_ARGS__), failure())
#define fail_errno(err, ...) (error_format(err, errno, __VA_ARGS__), failure())
#define fail_within(err, ...) (error_prefix(err, __VA_ARGS__), failure())
#define fail_adding(err, ...) (error_append(err, __VA_ARGS__), failure())
/* And these are NULL. */
#define fail_null(err, ...) (error_format(err, 0, __VA_ARGS__), NULL)
#define fail_null_errno(err, ...) (error_format(err, errno, __VA_ARGS__), NULL)
