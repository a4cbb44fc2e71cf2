/* What all parts of a supervisor share: whose run it is, how far it is, and how it is to end. */
#pragma once

#include "record/result.h"

#define UNRECORDED "the audit log cannot take another record"

/* A run goes through these in order. Its last is one of the last two. */
enum phase {
	PHASE_LAUNCHING,
	PHASE_ADMITTING, /* the one command of a `run` waits for the rules, or for a person */
	PHASE_RUNNING,
	PHASE_STOPPING, /* the workload was asked to end, and has a moment to do so */
	PHASE_ENDING,   /* nothing more from inside is acted on */
	PHASE_REFUSING, /* the same, after a launch that failed */
};

struct context {
	struct arena *arena;
	const struct policy *policy;
	struct redactor *redactor;
	const struct store *store;
	struct run run;
	struct audit audit;
	enum phase phase;
	size_t processes;  /* trees of them inside, counted until their changes are asked for */
	bool may_have_run; /* anything inside, even if the launch then failed */
	/* Why the runtime ended by itself, or NULL. Clean-up may still find that a limit did it. */
	const char *runtime_error;
	struct result result;
	string_list notices; /* for the operator, at the end */
};

static inline bool context_is_concluded(const struct context *context)
{
	return context->result.rank != RANK_NONE;
}

/* Whether the workload's time is up, for whatever reason. */
static inline bool context_is_over(const struct context *context)
{
	return context->phase >= PHASE_ENDING || context_is_concluded(context) ||
	       context->runtime_error;
}

/* Each of these ends the run. Which outcome stands is up to enum rank. */
void context_conclude(struct context *context, enum outcome outcome, const char *reason);
/* The same, where the cause is not the usual one of that outcome. */
void context_blame(struct context *context, enum outcome outcome, enum cause cause,
		   const char *reason);
void context_hit_limit(struct context *context, const char *limit);
/* For want of descriptors or memory, where trying again would only spin. */
void context_fall_short(struct context *context, int code, const char *action);
/* A protection or a record is missing. The cause that this overrules becomes a notice. */
void context_fail(struct context *context, const struct error *err);
void context_lose_runtime(struct context *context, const char *cause);

/* Takes over fields. If the event cannot be logged the run ends, and the action must not happen. */
bool context_record(struct context *context, const char *event, json_t *fields);
/* One answer is enough for a target to count as alive. */
void context_note_target(struct context *context, const char *name, bool has_answered);
/* For both the operator and the result. notice may be NULL, and must last as long as the run. */
void context_add_notice(struct context *context, const char *notice);
/* The reason that a result gives when the named limit ends a run. */
const char *describe_limit(struct arena *arena, const struct policy *policy, const char *name);
