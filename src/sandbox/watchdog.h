/* Holds the default memory limit where there is no cgroup, by looking a few times a second. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
	WATCHDOG_PERIOD_MS = 200
};

bool watchdog_over_limit(int sandbox_root, uint64_t limit);
