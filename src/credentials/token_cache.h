/*
 * An assertion or a refresh token may be good for one exchange only. So the runs of a state folder
 * take turns at exchanging, and share the result. It is sealed with a key that is derived from the
 * grant, so only a process that holds the grant can read it: the supervisor cannot.
 */
#pragma once

#include "record/store.h"

const char *tokens_seal(struct arena *arena, const char *grant, const json_t *tokens);
/* NULL unless it was sealed for this grant. */
json_t *tokens_open(const char *grant, const char *sealed);
/* Replaces the tokens in a profile's file, and keeps the rest of it. */
int tokens_save_to_profile(const char *path, const json_t *tokens, struct error *err);

/* Returns a descriptor that holds the lock; or -1, with EAGAIN while another run has it. */
int token_cache_lock(const struct store *store);
/* A list of {sealed, expires_at}, newest first, without those that have run out. */
json_t *token_cache_read(const struct store *store);
int token_cache_add(const struct store *store, const json_t *entry, struct error *err);
