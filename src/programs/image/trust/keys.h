/* ECDSA P-256 keys, in the files that cosign and OpenSSL write. */
#pragma once

#include <openssl/evp.h>

#include "rootfs/digest.h"

struct key {
	EVP_PKEY *pair;
	struct digest fingerprint; /* of the public key, in DER */
};

int key_read_public(const char *path, struct key *key, struct error *err);
/* An encrypted one takes COSIGN_PASSWORD, or asks at a terminal. */
int key_read_private(const char *path, struct key *key, struct error *err);
void key_free(struct key *key);
/* Signatures are DER, over the bytes that have this digest. */
int key_sign(const struct key *key, const struct digest *digest, struct buf *signature,
	     struct error *err);
bool key_verifies(const struct key *key, const struct digest *digest, struct slice signature);
