/* What the commands that make an image from a sandbox share. */
#pragma once

#include "cli/launch.h"
#include "programs/image/draft.h"

/* Reads the policy, in which --allow grants to set-up. */
int setup_read_policy(const struct invocation *call, struct launching *launching,
		      struct error *err);
/* Makes it the policy of a set-up sandbox. */
int setup_narrow(const struct invocation *call, struct launching *launching, struct error *err);
/*
 * Has the sandbox write its root's changes to a new file in the draft's scratch folder, which it
 * returns. left_out is as for layer_write, beside cordon's own files. At a limit, err->code is
 * EDQUOT.
 */
int setup_fetch_layer(struct draft *draft, const struct run *run, string_list left_out,
		      struct error *err);
/* The sandbox itself may have ended well, which must not pass for the build's outcome. */
int setup_record_failure(struct started *sandbox, int status, const char *reason);
/* debian.c: stores a fresh base. mirror may be NULL. */
int debian_bootstrap(struct draft *draft, const char *suite, const char *mirror, struct error *err);
