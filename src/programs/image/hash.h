/* SHA-256 of bulk data, by libcrypto, which uses the processor's instructions for it. */
#pragma once

#include <openssl/evp.h>

#include "rootfs/digest.h"

struct hash {
	EVP_MD_CTX *context;
};

struct hash hash_begin(void);
void hash_add(struct hash *hash, const void *bytes, size_t len);
struct digest hash_end(struct hash *hash);
void hash_free(struct hash *hash);

struct blob {
	struct digest digest;
	uint64_t size;
};

/* Reads to the end, or one byte past most. With to >= 0, what is read is written there too. */
int hash_file(int from, int to, uint64_t most, const char *doing, struct blob *blob,
	      struct error *err);
