/* Actions that wait for a person. Answers come only from outside, and no answer is a denial. */
#pragma once

#include <sys/socket.h>

#include "admission/host_program.h"
#include "admission/prompt.h"
#include "base/loop.h"
#include "record/context.h"
#include "rules/decision.h"
#include "wire/control.h"

/* An id is the start of its run's, a dash, and random digits, so that it cannot be foreseen. */
enum {
	APPROVAL_RUN_PART = 6,
	APPROVALS_AT_ONCE = 64
};

struct question {
	const struct decision *decision;
	json_t *details;
	/* Called once, unless the question is withdrawn. denial is NULL if it was approved. */
	void (*answered)(void *owner, const char *denial);
	void *owner;
};

struct approvals {
	struct context *context;
	struct host_program command;
	/* Shows the operator a line, where no prompt can be opened. */
	void (*say)(void *user, const char *text);
	/* Grants an unknown host for the run, and perhaps for the project. */
	int (*grant_host)(void *user, const char *target, enum answer answer,
			  const struct ucred *who, struct error *err);
	void *user;
	bool is_terminal_taken; /* by the workload */
	bool has_dialog;        /* which then asks there all the same */
	string_list allowed,
		denied; /* for the rest of the run; each a capability, a space and a target */
	bool is_closed;
	struct approval *places; /* APPROVALS_AT_ONCE of them, once there was one */
	struct prompt prompt;
	struct approval *prompted;
};

/* Returns what is shown of it. NULL, with the reason in *err, means that it is denied at once. */
const json_t *approvals_ask(struct approvals *approvals, const struct question *question,
			    struct error *err);
/* by is "terminal", "command-line" or "grant". After a failure, the question is still open. */
int approvals_answer(struct approvals *approvals, const char *id, enum answer answer,
		     const char *by, const struct ucred *who, struct error *err);
/* Whether earlier answers allow all that the decision would ask about. */
bool approvals_cover(const struct approvals *approvals, const struct decision *decision);
/* The oldest question that waits for a person, or NULL. */
const json_t *approvals_oldest(const struct approvals *approvals);
void approvals_withdraw(struct approvals *approvals, const void *owner);
json_t *approvals_to_json(const struct approvals *approvals);
/* The fields that describe a command to the person who is asked. */
json_t *approval_details(const string_list *argv, const char *cwd, const string_list *env);

/* Looks at the terminal, at approvals.command and at the clock. */
void approvals_tick(struct approvals *approvals, struct loop *loop);
void approvals_watch(struct approvals *approvals, struct loop *loop);
/* Denies those that wait, and all that follow. */
void approvals_close(struct approvals *approvals);
