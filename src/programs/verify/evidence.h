/* What a dry run has found, stored as verified/FINGERPRINT.json. Any change gives another name. */
#pragma once

#include "policy/policy.h"
#include "record/store.h"

/* Their folders in the state. */
#define OF_DRY_RUN "verified"
#define OF_ESCAPE_TEST "escapes"

/* With the fingerprint, the hash of each of its parts, and empty lists. */
json_t *evidence_begin(struct arena *arena, const struct store *store, const struct policy *policy,
		       struct error *err);
/* Settles `passed` first. */
int evidence_store(const struct store *store, const char *kind, json_t *evidence,
		   struct error *err);

struct found_evidence {
	json_t *evidence;    /* NULL for none. The caller frees it. */
	string_list changed; /* the parts that differ from it, which make it stale */
	const char *fingerprint;
};
/* That for this policy and host, or else the nearest. */
int evidence_find(struct arena *arena, const struct store *store, const char *kind,
		  const struct policy *policy, struct found_evidence *found, struct error *err);
/* NULL for one that is damaged, or of a later version. */
json_t *evidence_read(struct arena *arena, const struct store *store, const char *kind,
		      const char *name);
bool evidence_has_reached(const json_t *evidence);
/* The first few of evidence_faults. */
const char *evidence_name_faults(struct arena *arena, const json_t *evidence);
/* Each probe that was not blocked, and each grant that did not work. */
string_list evidence_faults(struct arena *arena, const json_t *evidence);
