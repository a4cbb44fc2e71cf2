/* How a run ended. */
#pragma once

#include "record/audit.h"
#include "record/capture.h"

#define RESULT_FILE "result.json"
/* In the folder of a staged copy: room that an amendment takes when the disk is full. */
#define RESERVE_FILE "reserve"

/* The limit that a batch's --total-tokens sets. */
#define TOKEN_POOL_LIMIT "total_tokens"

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
};

struct result {
	const char *id; /* NULL when the refusal came before there was a record */
	enum outcome outcome;
	const char *limit, *reason;
	enum rank rank; /* of those three */
	int exit_code;  /* the command's own, or -1 */
	int signal;
	int64_t duration_ms; /* -1 when unknown */
	const struct capture *stdout_capture, *stderr_capture;
	json_t *changes; /* NULL when not computed */
	json_t *denied;  /* NULL for nothing */
	json_t *agent;   /* NULL for any other run; not its own */
	string_list held, notices;
	bool cleanup_incomplete;
	bool has_usage; /* of a model */
	uint64_t turns, tokens;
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

bool is_outcome(const char *name);
/* What cordon itself exits with. */
int result_exit_status(const struct result *result);
/* Only how it ended: outcome, limit, reason, exit_code, signal and duration_ms. */
json_t *result_ending(const struct result *result);
/* The result as its caller sees it: only the summary and the reason are redacted. */
json_t *result_to_json(const struct result *result, const struct redactor *redactor);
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
