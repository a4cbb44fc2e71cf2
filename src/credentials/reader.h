/*
 * A credential is only ever read in a short-lived child, which sends it straight to cordon-broker.
 * Wiping it afterwards would miss the copies that libraries and the stack keep.
 */
#pragma once

#include "credentials/description.h"
#include "providers/search.h"

/* Runs the job in a child process, and returns its array or object, or NULL with its error. */
json_t *in_credential_reader(json_t *(*job)(struct search *search, void *user), void *user,
			     struct error *err);
/* Reads a list of what credential_describe returns. */
credential_list descriptions_from_json(struct arena *arena, const json_t *list);

/* The rest is for such a job. */
int credential_of_route(struct search *search, const struct policy *policy, size_t route,
			struct credential *credential);
json_t *credential_describe(struct arena *arena, const struct credential *credential);
