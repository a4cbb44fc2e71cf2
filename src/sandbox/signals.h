/* The supervisor's signals, which it reads in turn with its other events. */
#pragma once

#include "sandbox/sandbox.h"

enum {
	END_GRACE_MS = 2000 /* between asking a command to end and killing it */
};

/* From here on a signal no longer ends the supervisor. */
int sandbox_catch_signals(struct sandbox *sandbox, struct error *err);
/* 0 when none has come. */
int sandbox_next_signal(const struct sandbox *sandbox);
