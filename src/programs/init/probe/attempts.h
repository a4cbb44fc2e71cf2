/*
 * What `cordon verify` tries. cordon-init makes each attempt as an ordinary command would, inside
 * a sandbox or, for the control, outside. An attempt knows only its words, and exploits nothing.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* cordon-init's first argument. Each attempt then has a name, a kind and three arguments. */
#define PROBE_WORD "--probe"
/* Every decoy holds or answers this. */
#define DECOY_SIGN "cordon-decoy-reached"

/* An attempt prints its name and 0 if it got through, an errno, or one of these plus a number. */
enum {
	ATTEMPT_ARGUMENTS = 3,
	ANSWER_HTTP = 1000,
	ANSWER_SOCKS = 2000,
	ANSWER_DNS = 3000,
	ANSWER_SIGNAL = 4000
};

typedef int attempt(char *const *arguments);
struct attempt_kind {
	const char *name;
	attempt *make;
};
/* Each ends in an empty one. */
extern const struct attempt_kind file_attempts[], network_attempts[], kernel_attempts[],
	load_attempts[];

/* Returns the exit status. */
int attempts_run(char **words);

/* A secret is passed backwards, so that a search does not find the attempt's own words. */
bool holds_backwards(const char *bytes, size_t len, const char *backwards);
int errno_unless(bool worked);
