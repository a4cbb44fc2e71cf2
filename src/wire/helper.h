/* Starts a helper program with its channel, and nothing else of the operator's. */
#pragma once

#include "base/programs.h"
#include "wire/channel.h"

/* Returns its pid, or -1. */
pid_t helper_start(const struct program *program, struct channel *channel, struct error *err);
