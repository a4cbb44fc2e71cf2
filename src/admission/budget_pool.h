/* A budget that several supervisors draw on, in memory that they share. */
#pragma once

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

enum {
	POOL_HOLDERS = 4096
};

/* What one supervisor's calls under way may yet cost. It lapses if that process dies. */
struct pool_reservation {
	_Atomic pid_t holder; /* 0 for a free place */
	_Atomic uint64_t amount;
};

struct budget_pool {
	_Atomic uint64_t *used; /* NULL for no budget */
	uint64_t most;
	struct pool_reservation *reservations; /* POOL_HOLDERS of them */
};

enum spend_kind {
	SPEND_TOKENS,
	SPEND_COST,
	SPEND_KINDS
};

/* A batch's --total-tokens and --total-cost. */
struct budget_pools {
	struct budget_pool of[SPEND_KINDS];
};

static inline bool budget_pool_is_dry(const struct budget_pool *pool)
{
	return pool->used && *pool->used >= pool->most;
}

/* The name of the limit that one of them has reached, or NULL. */
static inline const char *budget_pools_spent(const struct budget_pools *pools)
{
	return budget_pool_is_dry(&pools->of[SPEND_TOKENS]) ? "total_tokens"
	       : budget_pool_is_dry(&pools->of[SPEND_COST]) ? "total_cost"
							    : NULL;
}

static inline bool pool_holder_is_gone(pid_t holder)
{
	return !holder || (kill(holder, 0) < 0 && errno == ESRCH);
}

/* This process's place, or NULL if none is free. It keeps that for its life. */
static inline struct pool_reservation *budget_pool_join(const struct budget_pool *pool)
{
	for (size_t i = 0; i < POOL_HOLDERS; i++) {
		struct pool_reservation *place = &pool->reservations[i];
		pid_t holder = place->holder;
		if (pool_holder_is_gone(holder) &&
		    atomic_compare_exchange_strong(&place->holder, &holder, getpid())) {
			place->amount = 0;
			return place;
		}
	}
	return NULL;
}

/*
 * Sets the amount aside unless the calls under way could use up the budget. Each writes its own
 * before it reads the others', so of two that ask at once, at least one sees the other.
 */
static inline bool budget_pool_reserve(const struct budget_pool *pool, struct pool_reservation *own,
				       uint64_t amount)
{
	uint64_t reserved = atomic_fetch_add(&own->amount, amount);
	for (size_t i = 0; i < POOL_HOLDERS && pool->reservations[i].holder; i++) {
		const struct pool_reservation *other = &pool->reservations[i];
		if (other != own && other->amount && !pool_holder_is_gone(other->holder))
			reserved += other->amount;
	}
	if (reserved + *pool->used < pool->most)
		return true;
	own->amount -= amount;
	return false;
}

/* In this order, so that the amount is never in neither count. own may be NULL. */
static inline void budget_pool_settle(const struct budget_pool *pool, struct pool_reservation *own,
				      uint64_t reserved, uint64_t spent)
{
	if (pool->used)
		*pool->used += spent;
	if (own)
		own->amount -= reserved;
}
