/* Base64 in JSON strings. */
#pragma once

#include "base/json.h"

json_t *base64_text(struct slice bytes);
/* Appends to out. False if the key is absent, or its text is empty or not base64. */
bool base64_get(const json_t *object, const char *key, struct buf *out);
