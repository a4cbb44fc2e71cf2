#include "rootfs/digest.h"

#include <sodium.h>

#include "base/file.h"
#include "base/text.h"

bool is_digest(const char *text)
{
	return text_starts(text, DIGEST_PREFIX) &&
	       strlen(text) == strlen(DIGEST_PREFIX) + DIGEST_HEX_LEN &&
	       text_only(text + strlen(DIGEST_PREFIX), DIGITS "abcdef");
}

bool digest_parse(const char *text, struct digest *digest)
{
	if (!is_digest(text))
		return false;
	memcpy(digest->text, text, sizeof digest->text);
	return true;
}

struct digest digest_from_hash(const uint8_t hash[DIGEST_BYTES])
{
	struct digest digest = { DIGEST_PREFIX };
	sodium_bin2hex(digest.text + strlen(DIGEST_PREFIX), DIGEST_HEX_LEN + 1, hash, DIGEST_BYTES);
	return digest;
}

struct digest digest_of(struct slice bytes)
{
	uint8_t hash[DIGEST_BYTES];
	crypto_hash_sha256(hash, bytes.ptr, bytes.len);
	return digest_from_hash(hash);
}

int document_read(int dir, const char *path, const struct digest *digest, struct buf *bytes,
		  struct error *err)
{
	if (read_file(dir, path, LARGEST_DOCUMENT, bytes) < 0)
		return errno == EFBIG ? fail(err, "%s is over %s", digest->text,
					     format_size(LARGEST_DOCUMENT).text)
				      : fail_errno(err, "cannot read %s", digest->text);
	if (!text_equal(digest_of(slice_of(bytes)).text, digest->text))
		return fail(err, "the content of %s does not match that digest", digest->text);
	return 0;
}

json_t *document_load(int dir, const char *path, const struct digest *digest, struct error *err)
{
	auto_buf struct buf bytes = { 0 };
	if (document_read(dir, path, digest, &bytes, err) < 0)
		return NULL;
	json_auto_t *document = json_parse(slice_of(&bytes));
	if (json_is_object(document))
		return json_incref(document);
	return fail_null(err, "%s is not a JSON object, or repeats a key", digest->text);
}
