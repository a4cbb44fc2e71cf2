/* limits.turns, limits.tokens and limits.cost, and a batch's totals. */
#pragma once

#include "admission/budget_pool.h"
#include "base/loop.h"
#include "record/context.h"

struct spend {
	uint64_t of[SPEND_KINDS];
};

struct budget {
	struct context *context;
	struct budget_pools pools;
	uint64_t turns, turns_under_way;
	struct spend spent, reserved; /* the second is the most that the calls under way can add */
	/* The same, for the rest of a batch to see; or NULL. */
	struct pool_reservation *in_pool[SPEND_KINDS];
	const char *spent_limit; /* that a call has met, or NULL */
	bool is_awaited;         /* by a turn for which there was no room */
	int64_t ends_at;
};

bool budget_limits_cost(const struct budget *budget);
/*
 * A turn starts only if those under way cannot use up a budget, so only the last overshoots.
 * Returns false if it must wait. Otherwise `most` is reserved, or spent_limit is set.
 */
bool budget_reserve(struct budget *budget, struct spend most);
void budget_settle(struct budget *budget, struct spend reserved, struct spend spent);
/* Ends the run once a budget is spent, and the client has had a moment to read the refusal. */
void budget_tick(struct budget *budget, struct loop *loop);
