/*
 * The one way by which a command, a file operation, a connection, a service call or a model call
 * gets to happen:
 *
 *   evaluate ─► charge ─► ask a person ─► wait its turn ─► evaluate again ─► record ─► start
 *
 * An action is asked about only if the policy says so, and evaluated again only if it was asked.
 * Any step can refuse it, and a refusal refunds the charge.
 */
#pragma once

#include "admission/alerts.h"
#include "admission/approvals.h"
#include "admission/denials.h"
#include "admission/ledger.h"
#include "base/coroutine.h"
#include "rules/inside.h"
#include "wire/channel.h"

enum refusal {
	REFUSAL_POLICY,   /* by a rule or a budget */
	REFUSAL_APPROVAL, /* none was given, or what was approved has changed since */
	REFUSAL_WITHDRAWN,
	REFUSAL_ENDING,
	REFUSAL_UNRECORDED,
	REFUSAL_FAILED, /* by `prepare` */
};

/* Each gets the action's owner. In the end, either `start` or `refuse` is called, once. */
struct action_type {
	enum phase last_phase; /* in which it may start */
	bool reads_files;      /* so `evaluate` runs as a coroutine */
	struct decision (*evaluate)(void *owner);
	/* Optional. What a person is shown beside the decision. */
	json_t *(*question)(void *owner);
	/*
	 * Optional; called again with NULL at the answer. By default, the callers of the commands
	 * that run now are told.
	 */
	void (*asked)(void *owner, const json_t *approval);
	/* Optional. False keeps it queued, and all later ones of its type with it. */
	bool (*take_turn)(void *owner);
	/* Optional. The last checks, and whatever else can still fail. */
	int (*prepare)(void *owner, struct error *err);
	/* Its line in the log. Optional, and NULL too, where an earlier line stands for it. */
	json_t *(*describe)(void *owner, const char **event);
	void (*start)(void *owner);
	void (*refuse)(void *owner, enum refusal refusal, const char *reason);
};

enum action_state {
	ACTION_SETTLED, /* started, refused, or not yet submitted */
	ACTION_EVALUATING,
	ACTION_ASKING,
	ACTION_QUEUED,
};

struct action {
	/* Set by the owner. */
	const struct action_type *type;
	void *owner;
	struct arena *arena;
	const char *place; /* a resolved path that an approval is tied to, or NULL */

	struct admission *admission;
	enum action_state state;
	struct decision decision; /* the first, which is charged and shown */
	const char *fingerprint;  /* of what a person is shown; NULL if nobody is asked */
	bool is_charged;
	enum refusal refusal;
	const char *reason; /* for a refusal that waits for the evaluation to end; or NULL */
	struct coroutine evaluation;
	struct action *next;
};

/* Whoever waits for a command that runs. It is told of all that may be the command's doing. */
struct caller {
	struct arena *arena;
	struct channel *channel;
	struct denials denials;
	struct caller *next;
};

struct admission {
	struct context *context;
	struct inside *inside;
	struct scheduler *scheduler;
	struct ledger ledger;
	struct approvals approvals;
	struct alerts alerts;
	struct denials denials; /* of the whole run */
	struct caller *callers;
	struct action *queue;
};

void admission_init(struct admission *admission, struct context *context, struct inside *inside,
		    struct scheduler *scheduler);
/* The action must stay in place until it is settled, which may be before this returns. */
void admission_submit(struct admission *admission, struct action *action);
/* Refuses it unless it is settled: at once, or as soon as its evaluation has ended. */
void admission_withdraw(struct action *action, const char *reason);
/* For one that has started, and is known to have had no effect. */
void admission_refund(struct action *action);
/* Moves on what waits for a person or for its turn. */
void admission_tick(struct admission *admission, struct loop *loop);
void admission_watch(struct admission *admission, struct loop *loop);
/* Refuses what waits for a person, now and from now on, and what is queued past its last phase. */
void admission_close(struct admission *admission);

/* The reason for a refusal, with the rule behind it if that is not the reason itself. */
const char *action_explain(const struct action *action, enum refusal refusal, const char *reason);

void admission_add_caller(struct admission *admission, struct caller *caller);
void admission_remove_caller(struct admission *admission, const struct caller *caller);
/* Logs and counts a denied command or file operation. Takes over fields. caller may be NULL. */
void admission_record_denial(struct action *action, json_t *fields, const char *reason,
			     struct caller *caller);
