/* Finds a secret in text by its hashes alone, so that the searcher need not keep the secret. */
#pragma once

#include <stdint.h>

#include "base/arena.h"

struct secret_hash {
	uint64_t len;
	uint32_t factor, rolling; /* Rabin-Karp's, to find the few places that are worth a digest */
	uint8_t digest[16];
};

/* As hexadecimal text, for a credential's description. One secret always gives the same. */
const char *secret_hash_to_text(struct arena *arena, const char *secret);
bool secret_hash_from_text(const char *text, struct secret_hash *hash);
/* Whether the bytes hold the secret. Unless marks is NULL, sets it for each byte of each place. */
bool secret_hash_search(const struct secret_hash *hash, const char *bytes, size_t len, bool *marks);
