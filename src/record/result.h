/* How a run ended. */
#pragma once

#include "policy/services.h"
#include "record/audit.h"
#include "record/capture.h"

#define RESULT_FILE "result.json"
/* In the folder of a staged copy: room that an amendment takes when the disk is full. */
#define RESERVE_FILE "reserve"

enum outcome {
	OUTCOME_OK,
	OUTCOME_FAILED,
	OUTCOME_SIGNALLED,
	OUTCOME_LIMIT,
	OUTCOME_DENIED,
	OUTCOME_STOPPED,
	OUTCOME_REFUSED,
	OUTCOME_ERROR,
	OUTCOME_LOST,
};

/* Who or what kept a run from being ok. */
enum cause {
	CAUSE_NONE,
	CAUSE_WORK,
	CAUSE_ENVIRONMENT,
	CAUSE_MODEL,
	CAUSE_JUDGE,
	CAUSE_OPERATOR,
	CAUSE_COUNT
};
extern const char *const cause_names[CAUSE_COUNT]; /* the first is NULL */

/* An ending replaces one of a lower rank. Among equals the first stands, but for the highest. */
enum rank {
	RANK_NONE,
	RANK_STATUS,     /* how the command itself ended */
	RANK_CAUSE,      /* what ended it: a limit, a denial, a stop or an error */
	RANK_OVERRULING, /* what makes those untrue or beside the point, as a missing record does */
};

struct ending {
	enum rank rank;
	enum outcome outcome;
	const char *reason, *limit; /* either may be NULL */
	enum cause cause;           /* CAUSE_NONE leaves it to the outcome */
};

struct usage {
	uint64_t turns, tokens[TOKEN_KINDS], cost;
	bool is_unpriced; /* so the cost is not known */
};

/* A grant of hosts, a service or a peer, which the work has tried to reach. */
struct target_health {
	const char *name;
	bool has_answered;
};

struct result {
	const char *id; /* NULL when the refusal came before there was a record */
	enum outcome outcome;
	const char *limit, *reason;
	enum cause cause;
	enum rank rank; /* of those four */
	int exit_code;  /* the command's own, or -1 */
	int signal;
	int64_t duration_ms; /* -1 when unknown */
	const struct capture *stdout_capture, *stderr_capture;
	json_t *changes;            /* NULL when not computed */
	json_t *denied;             /* NULL for nothing */
	json_t *agent;              /* NULL for any other run; not its own */
	json_t *monitor, *metadata; /* each NULL for none, and not its own */
	string_list held, notices;
	bool cleanup_incomplete;
	bool has_usage; /* of a model */
	struct usage usage;
	VEC(struct target_health) targets;
	char model_fault[160]; /* how the provider failed the last turn, or "" */
	char audit_head[AUDIT_HASH_LEN + 1];
};
#define EMPTY_RESULT ((struct result){ .exit_code = -1 })

/* With the rank that the outcome has by itself. */
struct ending ending_of(enum outcome outcome, const char *reason);
/* The reason is copied. */
void result_conclude(struct arena *arena, struct result *result, struct ending ending);
/* Takes the exit code or the signal from a wait status. */
void result_take_status(struct result *result, int status);
/* What those two amount to. */
enum outcome result_own_outcome(const struct result *result);

/* What is to blame if the work fails: CAUSE_MODEL, CAUSE_ENVIRONMENT, or else the work itself. */
enum cause result_blame(const struct result *result);
/* The first two in words, or NULL. */
const char *result_explain_blame(struct arena *arena, const struct result *result);
const char *describe_unanswered(struct arena *arena, const string_list *targets);
enum cause cause_named(const char *name); /* CAUSE_NONE for any other word */
/* Of a stored result or a task's end. One that states none has the usual one of its outcome. */
enum cause cause_in(const json_t *ending);

json_t *usage_to_json(const struct usage *usage);
/* Adds a result's `usage`, which may be NULL. */
void usage_add_json(struct usage *sum, const json_t *usage);
/* Adds the record of one call, whose input includes the cache's tokens. */
void usage_add_call(struct usage *sum, const json_t *call);
/* Of a stored result or a task's end, with its monitor's. */
struct usage usage_in(const json_t *ending);
void usage_add(struct usage *sum, const struct usage *usage);
struct short_text usage_format_cost(const struct usage *usage);
uint64_t usage_tokens(const struct usage *usage);

bool is_outcome(const char *name);
/* What cordon itself exits with. */
int result_exit_status(const struct result *result);
/* Only how it ended: outcome, cause, limit, reason, exit_code, signal and duration_ms. */
json_t *result_ending(const struct result *result);
/* The result as its caller sees it: only the summary and the reason are redacted. */
json_t *result_to_json(const struct result *result, const struct redactor *redactor);
/* The result of what never got a record. */
json_t *result_without_run(enum outcome outcome, enum cause cause, const char *reason);
/* Fills in the same keys from output that the caller has captured itself. */
void result_put_output(json_t *object, const struct capture *out, const struct capture *errors,
		       const struct redactor *redactor);
/* Writes run.end and result.json. */
int result_record(struct result *result, const struct run *run, struct audit *audit,
		  struct error *err);
/* Logs an event after the run's end, and moves the result's head along with it. */
int result_amend(const struct run *run, const char *event, json_t *fields, struct error *err);
/* Finishes an amendment whose writer was killed after its line, and forgets one without a line. */
int result_catch_up(const struct run *run, struct error *err);
