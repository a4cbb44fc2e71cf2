#include "programs/image/base64.h"

#include "base/base64.h"

json_t *base64_text(struct slice bytes)
{
	auto_arena struct arena arena = { 0 };
	return json_text(base64_of(&arena, bytes, false));
}

bool base64_get(const json_t *object, const char *key, struct buf *out)
{
	const char *text = json_get_text(object, key);
	return *text && base64_read(text, out);
}
