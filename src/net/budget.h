/* limits.turns, limits.tokens and a batch's --total-tokens. */
#pragma once

#include "admission/token_pool.h"
#include "base/loop.h"
#include "record/context.h"

struct budget {
	struct context *context;
	struct token_pool pool;
	uint64_t turns, tokens, turns_under_way;
	uint64_t reserved_tokens;          /* the most that the calls under way can cost */
	struct token_reservation *in_pool; /* the same, for the rest of a batch to see; or NULL */
	const char *spent_limit;           /* that a call has met, or NULL */
	bool is_awaited;                   /* by a turn for which there was no room */
	int64_t ends_at;
};

/*
 * A turn starts only if those under way cannot use up a budget, so only the last overshoots.
 * Returns false if it must wait. Otherwise the tokens are reserved, or spent_limit is set.
 */
bool budget_reserve(struct budget *budget, uint64_t tokens);
void budget_settle(struct budget *budget, uint64_t reserved, uint64_t spent);
/* Ends the run once a budget is spent, and the client has had a moment to read the refusal. */
void budget_tick(struct budget *budget, struct loop *loop);
