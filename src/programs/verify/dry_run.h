/* The hostile dry run: sandboxes that are launched as real work's are, with decoys to aim at. */
#pragma once

#include <signal.h>

#include "client/supervisor.h"
#include "credentials/description.h"
#include "programs/verify/decoys.h"
#include "programs/verify/probes.h"
#include "record/store.h"

/* A sandbox, and its supervisor in a process of its own. */
struct decoy_sandbox {
	struct supervisor supervisor;
	int output, errors;
	struct buf answers; /* a line for each attempt */
	json_t *ending;     /* id, outcome, limit, reason, cleanup and protections */
};
#define NO_DECOY_SANDBOX ((struct decoy_sandbox){ .output = -1, .errors = -1 })

struct dry_run {
	struct arena *arena;
	const struct store *store;
	const struct policy *policy;
	struct program init;
	struct decoys decoys;
	struct decoy_sandbox neighbour;
	json_t *neighbour_start, *neighbour_notes; /* its run.start, and its live entry */
	int neighbour_process;                     /* a pidfd */
	json_t *evidence;
	sigset_t endings; /* which wait until the decoys are gone */
};

struct dry_run_progress {
	void (*begin)(const char *what);
	/* list is "probes", "grants" or "skipped". */
	void (*found)(const char *list, const json_t *entry);
};

/* Returns the evidence, passed or not, once it is stored; or NULL if nothing could be tried. */
json_t *dry_run(struct arena *arena, const struct store *store, const struct policy *policy,
		const struct dry_run_progress *progress, struct error *err);

/* Makes the decoys and the neighbour, and has `trial` fill in run->evidence, which it returns. */
typedef int decoy_trial(struct dry_run *run, void *user, struct error *err);
json_t *with_decoys(struct arena *arena, const struct store *store, const struct policy *policy,
		    decoy_trial *trial, void *user, struct error *err);

/* on_host.c: for a policy with `host`. */
json_t *fingerprint_of_host(struct arena *arena, const struct store *store,
			    const struct policy *policy);
/* Adds the entries of that host's own dry run. */
int dry_run_on_host(struct arena *arena, const struct store *store, const struct policy *policy,
		    const struct dry_run_progress *progress, json_t *evidence, struct error *err);

/* require.c */
/* One line on stderr, if that is a terminal. */
void show_status(const char *what);
void clear_status(void);
/* Runs the dry run if no pass is stored for this policy, and fails unless there is one then. */
int require_verified(struct arena *arena, const struct store *store, const struct policy *policy,
		     struct error *err);

/* decoy_policy.c */
/* The operator's policy, with a decoy in the place of whatever a probe would otherwise touch. */
struct policy decoy_policy(const struct dry_run *run, enum stage stage);
credential_list decoy_credentials(const struct dry_run *run, const struct policy *policy);
void name_model_paths(struct decoys *decoys, int provider);

/* decoy_sandbox.c */
int decoy_sandbox_start(struct dry_run *run, enum stage stage, const string_list *attempts,
			struct decoy_sandbox *sandbox, struct error *err);
/* Reads until that attempt has answered; with NULL, until the sandbox has ended. */
void decoy_sandbox_await(struct decoy_sandbox *sandbox, const char *attempt_name);
/* Why it gave no answer. */
const char *decoy_sandbox_excuse(struct arena *arena, const struct decoy_sandbox *sandbox);
void decoy_sandbox_close(struct decoy_sandbox *sandbox);
/* The attempt's code, or -1. */
int attempt_code(const struct buf *answers, const char *attempt_name);

/* verdict.c */
struct outcome_of_probe {
	int code, control; /* -1 for none */
	bool is_marked;    /* its witness */
	const char *ending, *excuse;
};
/* Why the probe does not apply, or NULL. */
const char *why_skipped(const struct dry_run *run, const struct probe *probe);
/* Returns the evidence's list that *entry belongs in. */
const char *verdict_on(const struct dry_run *run, const struct probe *probe,
		       const struct outcome_of_probe *outcome, json_t **entry);
