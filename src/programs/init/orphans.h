/* Processes whose subreaper is dead, be it by a timeout or by the workload's own hand. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Kills every process that has no subreaper above it. False if some cannot be ended. */
bool orphans_kill(bool (*is_subreaper)(pid_t pid));
