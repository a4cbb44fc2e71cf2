/* SHA-256 digests as OCI spells them, and the small documents that they name. */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "base/units.h"

#define DIGEST_PREFIX "sha256:"
#define LARGEST_DOCUMENT (4 * MIB)
enum {
	DIGEST_BYTES = 32,
	DIGEST_HEX_LEN = 64
};

struct digest {
	char text[sizeof DIGEST_PREFIX + DIGEST_HEX_LEN];
};

bool is_digest(const char *text);
bool digest_parse(const char *text, struct digest *digest);
struct digest digest_from_hash(const uint8_t hash[DIGEST_BYTES]);
struct digest digest_of(struct slice bytes);

static inline const char *digest_hex(const struct digest *digest)
{
	return digest->text + sizeof DIGEST_PREFIX - 1;
}

/* Reads a file of at most LARGEST_DOCUMENT that must have this digest. */
int document_read(int dir, const char *path, const struct digest *digest, struct buf *bytes,
		  struct error *err);
/* The same, for a JSON object. */
json_t *document_load(int dir, const char *path, const struct digest *digest, struct error *err);
