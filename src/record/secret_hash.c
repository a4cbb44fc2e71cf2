#include "record/secret_hash.h"

#include <sodium.h>
#include <string.h>

#define PRIME 0x7fffffffU

/* Modulo a Mersenne prime. With a power of two, text could be made that matches everywhere. */
static uint32_t multiply_add(uint32_t left, uint32_t right, uint64_t more)
{
	return (uint32_t)(((uint64_t)left * right + more) % PRIME);
}

static uint32_t roll_over(const struct secret_hash *hash, const char *bytes)
{
	uint32_t rolling = 0;
	for (size_t i = 0; i < hash->len; i++)
		rolling = multiply_add(rolling, hash->factor, (uint8_t)bytes[i]);
	return rolling;
}

static void take_digest(const struct secret_hash *hash, const char *bytes, uint8_t *digest)
{
	crypto_generichash(digest, sizeof hash->digest, (const uint8_t *)bytes, hash->len, NULL, 0);
}

const char *secret_hash_to_text(struct arena *arena, const char *secret)
{
	struct secret_hash hash = { strlen(secret) };
	char text[2 * sizeof hash + 1];
	take_digest(&hash, secret, hash.digest);
	/* It is as unknown to the sandbox as the secret is. */
	memcpy(&hash.factor, hash.digest, sizeof hash.factor);
	hash.factor %= PRIME;
	hash.rolling = roll_over(&hash, secret);
	return arena_strdup(arena,
			    sodium_bin2hex(text, sizeof text, (const uint8_t *)&hash, sizeof hash));
}

bool secret_hash_from_text(const char *text, struct secret_hash *hash)
{
	return strlen(text) == 2 * sizeof *hash &&
	       sodium_hex2bin((uint8_t *)hash, sizeof *hash, text, 2 * sizeof *hash, NULL, NULL,
			      NULL) == 0;
}

bool secret_hash_search(const struct secret_hash *hash, const char *bytes, size_t len, bool *marks)
{
	if (len < hash->len || !hash->len)
		return false;
	uint32_t rolling = roll_over(hash, bytes), power = 1;
	bool is_found = false;
	for (size_t i = 0; i < hash->len; i++)
		power = multiply_add(power, hash->factor, 0);
	for (size_t at = 0;; at++) {
		uint8_t digest[sizeof hash->digest];
		if (rolling == hash->rolling) {
			take_digest(hash, bytes + at, digest);
			bool is_here = memcmp(digest, hash->digest, sizeof digest) == 0;
			if (is_here && marks)
				memset(marks + at, true, hash->len);
			is_found |= is_here;
		}
		if (at + hash->len == len)
			return is_found;
		rolling = multiply_add(rolling, hash->factor,
				       (uint64_t)(PRIME - power) * (uint8_t)bytes[at] +
					       (uint8_t)bytes[at + hash->len]);
	}
}
