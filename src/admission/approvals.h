/* Requests that wait for a person. Answers come only from outside, and no answer is a denial. */
#pragma once

#include <poll.h>
#include <sys/socket.h>

#include "admission/prompt.h"
#include "rules/decision.h"
#include "workspace/host_program.h"

/* An id is the start of its run's, a dash, and random digits, so that it cannot be foreseen. */
enum {
	APPROVAL_RUN_PART = 6,
	APPROVALS_AT_ONCE = 64
};

struct sandbox;

/* refusal is NULL when it was approved. It is called once, unless the approval is withdrawn. */
typedef void approval_callback(struct sandbox *sandbox, void *owner, const char *refusal);

struct approval {
	json_t *shown; /* NULL for a free place */
	int64_t deadline;
	pid_t decider; /* approvals.command, or 0 */
	int decider_fd;
	bool is_announced;
	approval_callback *settled;
	void *owner;
};

struct approvals {
	struct host_program command;
	struct approval *places; /* APPROVALS_AT_ONCE of them, once there was one */
	struct prompt prompt;
	struct approval *prompted;
	bool is_closed;
};

struct question {
	const struct decision *decision;
	json_t *details; /* taken over */
	approval_callback *settled;
	void *owner;
};
/* Returns what is shown of it. NULL, with the reason in *err, means that it is denied at once. */
const json_t *approvals_ask(struct sandbox *sandbox, struct question question, struct error *err);
/* by is "terminal" or "command-line". False if nothing with that id waits. */
bool approvals_answer(struct sandbox *sandbox, const char *id, bool approves, const char *by,
		      const struct ucred *who);
void approvals_withdraw(struct sandbox *sandbox, const void *owner);
json_t *approvals_to_json(const struct approvals *approvals);
/* The fields that describe a command to the person who is asked. */
json_t *approval_details(const string_list *argv, const char *cwd, const string_list *env);

/* Returns how many events it filled in, which is at most APPROVALS_AT_ONCE + 1. */
size_t approvals_interest(const struct approvals *approvals, struct pollfd *events);
/* Looks at the terminal, the deciders and the clock. Returns when the next one runs out, or 0. */
int64_t approvals_serve(struct sandbox *sandbox, int64_t now);
/* Denies those that wait, and all that follow. */
void approvals_close(struct sandbox *sandbox);
