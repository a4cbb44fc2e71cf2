/* A budget of tokens that several supervisors draw on, in memory that they share. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TOKEN_POOL_LIMIT "total_tokens"

struct token_pool {
	_Atomic uint64_t *used; /* NULL for no budget */
	uint64_t most;
};

static inline bool token_pool_is_dry(const struct token_pool *pool)
{
	return pool->used && *pool->used >= pool->most;
}

static inline void token_pool_draw(const struct token_pool *pool, uint64_t tokens)
{
	if (pool->used)
		*pool->used += tokens;
}
