/* Only pipes go inside as stdin, stdout and stderr, never a descriptor of the operator's. */
#pragma once

#include "confine/identity.h"

/* stream is 0, 1 or 2. Both ends are the caller's, even after a failure, which sets errno. */
int open_workload_pipe(const struct identity *owner, int stream, int *inner, int *outer);
/* 0 if that cannot be told. */
size_t bytes_waiting(int pipe);
