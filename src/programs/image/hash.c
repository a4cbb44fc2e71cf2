#include "programs/image/hash.h"

#include "base/file.h"
#include "programs/image/progress.h"

enum {
	CHUNK = 256 << 10
};

static void require(int succeeded)
{
	must_have(succeeded ? "" : NULL);
}

struct hash hash_begin(void)
{
	struct hash hash = { must_have(EVP_MD_CTX_new()) };
	require(EVP_DigestInit_ex(hash.context, EVP_sha256(), NULL));
	return hash;
}

void hash_add(struct hash *hash, const void *bytes, size_t len)
{
	require(EVP_DigestUpdate(hash->context, bytes, len));
}

struct digest hash_end(struct hash *hash)
{
	uint8_t bytes[DIGEST_BYTES];
	require(EVP_DigestFinal_ex(hash->context, bytes, NULL));
	return digest_from_hash(bytes);
}

void hash_free(struct hash *hash)
{
	EVP_MD_CTX_free(hash->context);
	hash->context = NULL;
}

int hash_file(int from, int to, uint64_t most, const char *doing, struct blob *blob,
	      struct error *err)
{
	auto_free char *chunk = must_have(malloc(CHUNK));
	AUTO(hash_free) struct hash hash = hash_begin();
	struct stat st;
	AUTO(progress_end)
	struct progress progress = { doing, fstat(from, &st) == 0 ? (uint64_t)st.st_size : 0 };
	blob->size = 0;
	for (ssize_t got; blob->size <= most && (got = read(from, chunk, CHUNK));) {
		if (got < 0)
			return fail_errno(err, "cannot read it");
		if (to >= 0 && write_all(to, chunk, (size_t)got) < 0)
			return fail_errno(err, "cannot write to the image store");
		hash_add(&hash, chunk, (size_t)got);
		progress_show(&progress, blob->size += (uint64_t)got);
	}
	blob->digest = hash_end(&hash);
	return 0;
}
