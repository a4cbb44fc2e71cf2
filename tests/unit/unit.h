#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "base/error.h"
#include "base/text.h"

#define assert_contains(text, part) assert_non_null(strstr(text, part))

/* The same sequence on every machine, so that a failure can be repeated. */
uint32_t seeded_random(uint64_t *seed);
/* Appends up to `most` of the pieces, chosen at random. */
void add_random_pieces(uint64_t *seed, struct buf *out, const char *const *pieces, size_t count,
		       size_t most);

int run_base_tests(void);
int run_egress_tests(void);
int run_fuzz_tests(void);
int run_git_tests(void);
int run_limits_tests(void);
int run_mirror_tests(void);
int run_helper_tests(void);
int run_network_tests(void);
int run_record_tests(void);
int run_rules_tests(void);
int run_screen_tests(void);
int run_wire_tests(void);
