#include "net/budget.h"

enum {
	GRACE_MS = 2000,
	POOL_POLL_MS = 20
};

static const char *find_spent_limit(const struct budget *budget)
{
	const struct limits *limits = &budget->context->policy->limits;
	if (limits->turns.value && budget->turns >= limits->turns.value)
		return "turns";
	if (limits->tokens.value && budget->tokens >= limits->tokens.value)
		return "tokens";
	return token_pool_is_dry(&budget->pool) ? TOKEN_POOL_LIMIT : NULL;
}

static bool has_room(struct budget *budget, uint64_t tokens)
{
	uint64_t limit = budget->context->policy->limits.tokens.value;
	if (limit && budget->tokens + budget->reserved_tokens >= limit)
		return false;
	if (budget->pool.used && !budget->in_pool)
		budget->in_pool = token_pool_join(&budget->pool);
	return !budget->pool.used ||
	       (budget->in_pool && token_pool_reserve(&budget->pool, budget->in_pool, tokens));
}

bool budget_reserve(struct budget *budget, uint64_t tokens)
{
	if (!budget->spent_limit)
		budget->spent_limit = find_spent_limit(budget);
	if (budget->spent_limit)
		return true;
	budget->is_awaited = !has_room(budget, tokens);
	budget->reserved_tokens += budget->is_awaited ? 0 : tokens;
	return !budget->is_awaited;
}

void budget_settle(struct budget *budget, uint64_t reserved, uint64_t spent)
{
	budget->tokens += spent;
	budget->reserved_tokens -= reserved;
	token_pool_settle(&budget->pool, budget->in_pool, reserved, spent);
}

void budget_tick(struct budget *budget, struct loop *loop)
{
	/* Nothing tells when another run of the batch has ended a call. Each has its own period. */
	if (budget->is_awaited && budget->pool.used)
		loop_wake_in(loop, POOL_POLL_MS + getpid() % POOL_POLL_MS);
	budget->is_awaited = false;
	if (!budget->spent_limit || budget->turns_under_way)
		return;
	if (!budget->ends_at)
		budget->ends_at = loop->now + GRACE_MS;
	if (loop_is_due(loop, budget->ends_at))
		context_hit_limit(budget->context, budget->spent_limit);
}
