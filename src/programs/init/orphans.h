/* Processes whose keeper is dead, be it by a timeout or by the workload's own hand. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Kills every process that has no keeper above it. False if some cannot be ended. */
bool strays_kill(bool (*is_keeper)(pid_t pid));
