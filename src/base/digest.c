#include "base/digest.h"

#include <sodium.h>
#include <string.h>

struct short_text short_digest(const char *text)
{
	struct short_text hex;
	uint8_t digest[crypto_generichash_BYTES_MIN];
	crypto_generichash(digest, sizeof digest, (const uint8_t *)text, strlen(text), NULL, 0);
	sodium_bin2hex(hex.text, sizeof hex.text, digest, sizeof digest);
	return hex;
}
