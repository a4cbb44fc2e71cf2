#include "base/base64.h"

#include <sodium.h>
#include <string.h>

const char *base64_of(struct arena *arena, struct slice bytes, bool for_url)
{
	int variant =
		for_url ? sodium_base64_VARIANT_URLSAFE_NO_PADDING : sodium_base64_VARIANT_ORIGINAL;
	size_t size = sodium_base64_encoded_len(bytes.len, variant);
	return sodium_bin2base64(arena_alloc(arena, size), size, bytes.ptr, bytes.len, variant);
}

bool base64_read(const char *text, struct buf *out)
{
	size_t room = strlen(text), len = 0;
	bool is_valid = sodium_base642bin((uint8_t *)buf_reserve(out, room), room, text, room, NULL,
					  &len, NULL, sodium_base64_VARIANT_ORIGINAL) == 0;
	buf_commit(out, is_valid ? len : 0);
	return is_valid;
}
