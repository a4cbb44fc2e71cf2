#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
/* cordon has a `fail` of its own. */
#undef fail
#undef fail_msg
#define fail_msg(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__))

#include "base/error.h"
#include "base/text.h"

#define assert_contains(text, part) assert_non_null(strstr(text, part))

/* The same sequence on every machine, so that a failure can be repeated. */
uint32_t seeded_random(uint64_t *seed);
/* Appends up to `most` of the pieces, chosen at random. */
void add_random_pieces(uint64_t *seed, struct buf *out, const char *const *pieces, size_t count,
		       size_t most);

void add_group(const char *name, int (*run)(void));

/* Starts the function that runs a file's tests. `unit-tests NAME` runs that group alone. */
#define UNIT_GROUP(name) \
	static int run_##name##_tests(void); \
	__attribute__((constructor)) static void add_##name##_tests(void) \
	{ \
		add_group(#name, run_##name##_tests); \
	} \
	static int run_##name##_tests(void)
