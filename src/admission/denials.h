/*
 * What a run was refused. Each target is logged once and counted after that. Each kind of event has
 * an allowance of its own, so that a flood can neither fill the disk nor crowd out another kind.
 */
#pragma once

#include "base/address.h"
#include "base/json.h"

enum denial_kind {
	DENIAL_CONNECTION,
	DENIAL_LOOKUP,
	DENIAL_DIRECT,
	DENIAL_MALFORMED,
	DENIAL_KINDS
};

struct denial {
	enum denial_kind kind;
	const char *host; /* need not be a valid one */
	uint16_t port;    /* 0 when there is none */
	const char *target, *why;
	const char *grant; /* the entry that would allow it, or NULL */
	uint64_t count;    /* 0 stands for 1 in a new one */
};

/* A command, a file operation or a brokered call. */
struct denied_action {
	const char *capability, *target;
	const char *how; /* a constant */
	uint64_t count;
};

struct denials {
	VEC(struct denial) listed[DENIAL_KINDS];
	VEC(struct denied_action) actions;
	uint64_t unlisted, unlisted_actions;
};

/* Returns whether the denial is new, and so should be logged. */
bool denials_count(struct arena *arena, struct denials *denials, const struct denial *denial);
void denials_count_action(struct arena *arena, struct denials *denials,
			  const struct denied_action *action);
json_t *denials_to_json(const struct denials *denials);
/* A few lines for the operator, about the network. */
void denials_describe(struct arena *arena, const struct denials *denials, const char *run_id,
		      string_list *lines);
