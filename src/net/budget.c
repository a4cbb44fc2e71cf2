#include "net/budget.h"

enum {
	GRACE_MS = 2000,
	POOL_POLL_MS = 20
};

static uint64_t limit_on(const struct budget *budget, int kind)
{
	const struct limits *limits = &budget->context->policy->limits;
	uint64_t limit = kind == SPEND_TOKENS ? limits->tokens.value : limits->cost.value;
	return limit ? limit : UINT64_MAX;
}

bool budget_limits_cost(const struct budget *budget)
{
	return limit_on(budget, SPEND_COST) != UINT64_MAX || budget->pools.of[SPEND_COST].used;
}

static const char *find_spent_limit(const struct budget *budget)
{
	uint64_t turns = budget->context->policy->limits.turns.value;
	if (turns && budget->turns >= turns)
		return "turns";
	for (int kind = 0; kind < SPEND_KINDS; kind++)
		if (budget->spent.of[kind] >= limit_on(budget, kind))
			return kind == SPEND_TOKENS ? "tokens" : "cost";
	return budget_pools_spent(&budget->pools);
}

static bool reserve_kind(struct budget *budget, int kind, uint64_t amount)
{
	const struct budget_pool *pool = &budget->pools.of[kind];
	if (budget->spent.of[kind] + budget->reserved.of[kind] >= limit_on(budget, kind))
		return false;
	if (pool->used && !budget->in_pool[kind])
		budget->in_pool[kind] = budget_pool_join(pool);
	if (pool->used &&
	    !(budget->in_pool[kind] && budget_pool_reserve(pool, budget->in_pool[kind], amount)))
		return false;
	budget->reserved.of[kind] += amount;
	return true;
}

bool budget_reserve(struct budget *budget, struct spend most)
{
	struct spend taken = { 0 };
	if (!budget->spent_limit)
		budget->spent_limit = find_spent_limit(budget);
	for (int kind = 0; kind < SPEND_KINDS && !budget->spent_limit; kind++) {
		budget->is_awaited = !reserve_kind(budget, kind, most.of[kind]);
		if (budget->is_awaited) {
			budget_settle(budget, taken, (struct spend){ 0 });
			return false;
		}
		taken.of[kind] = most.of[kind];
	}
	return true;
}

void budget_settle(struct budget *budget, struct spend reserved, struct spend spent)
{
	for (int kind = 0; kind < SPEND_KINDS; kind++) {
		budget->spent.of[kind] += spent.of[kind];
		budget->reserved.of[kind] -= reserved.of[kind];
		budget_pool_settle(&budget->pools.of[kind], budget->in_pool[kind],
				   reserved.of[kind], spent.of[kind]);
	}
}

void budget_tick(struct budget *budget, struct loop *loop)
{
	/* Nothing tells when another run of the batch has ended a call. Each has its own period. */
	if (budget->is_awaited &&
	    (budget->pools.of[SPEND_TOKENS].used || budget->pools.of[SPEND_COST].used))
		loop_wake_in(loop, POOL_POLL_MS + getpid() % POOL_POLL_MS);
	budget->is_awaited = false;
	if (!budget->spent_limit || budget->turns_under_way)
		return;
	if (!budget->ends_at)
		budget->ends_at = loop->now + GRACE_MS;
	if (loop_is_due(loop, budget->ends_at))
		context_hit_limit(budget->context, budget->spent_limit);
}
