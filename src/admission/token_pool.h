/* A budget of tokens that several supervisors draw on, in memory that they share. */
#pragma once

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

enum {
	TOKEN_POOL_HOLDERS = 4096
};

/* What one supervisor's calls under way may yet cost. It lapses if that process dies. */
struct token_reservation {
	_Atomic pid_t holder; /* 0 for a free place */
	_Atomic uint64_t tokens;
};

struct token_pool {
	_Atomic uint64_t *used; /* NULL for no budget */
	uint64_t most;
	struct token_reservation *reservations; /* TOKEN_POOL_HOLDERS of them */
};

static inline bool token_pool_is_dry(const struct token_pool *pool)
{
	return pool->used && *pool->used >= pool->most;
}

static inline bool token_holder_is_gone(pid_t holder)
{
	return !holder || (kill(holder, 0) < 0 && errno == ESRCH);
}

/* This process's place, or NULL if none is free. It keeps that for its life. */
static inline struct token_reservation *token_pool_join(const struct token_pool *pool)
{
	for (size_t i = 0; i < TOKEN_POOL_HOLDERS; i++) {
		struct token_reservation *place = &pool->reservations[i];
		pid_t holder = place->holder;
		if (token_holder_is_gone(holder) &&
		    atomic_compare_exchange_strong(&place->holder, &holder, getpid())) {
			place->tokens = 0;
			return place;
		}
	}
	return NULL;
}

/*
 * Sets the tokens aside unless the calls under way could use up the budget. Each writes its own
 * before it reads the others', so of two that ask at once, at least one sees the other.
 */
static inline bool token_pool_reserve(const struct token_pool *pool, struct token_reservation *own,
				      uint64_t tokens)
{
	uint64_t reserved = atomic_fetch_add(&own->tokens, tokens);
	for (size_t i = 0; i < TOKEN_POOL_HOLDERS && pool->reservations[i].holder; i++) {
		const struct token_reservation *other = &pool->reservations[i];
		if (other != own && other->tokens && !token_holder_is_gone(other->holder))
			reserved += other->tokens;
	}
	if (reserved + *pool->used < pool->most)
		return true;
	own->tokens -= tokens;
	return false;
}

/* In this order, so that the tokens are never in neither count. own may be NULL. */
static inline void token_pool_settle(const struct token_pool *pool, struct token_reservation *own,
				     uint64_t reserved, uint64_t spent)
{
	if (pool->used)
		*pool->used += spent;
	if (own)
		own->tokens -= reserved;
}
