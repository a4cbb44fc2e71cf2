/* Sees a request through for a caller at a shell: its streams, its signals and its approvals. */
#pragma once

#include "client/call.h"

/* input is -1 for none. Fills in order's flags, and leaves the result in call. */
int converse(struct call *call, const struct run *run, struct order *order, int input, int output,
	     struct error *err);
/* by is "terminal" or "command-line". */
int send_answer(const struct run *run, const char *id, enum answer answer, const char *by,
		struct error *err);
