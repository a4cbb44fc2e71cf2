/* What cordon needs on top of Jansson: bytes that are not UTF-8, and output safe for terminals. */
#pragma once

#include <jansson.h>

#include "base/arena.h"
#include "base/buf.h"

/* A string with U+FFFD for what is not UTF-8. NULL becomes null. */
json_t *json_text(const char *text);
json_t *json_texts(const char *const *texts, size_t count);
/* Takes over value. */
void json_put(json_t *object, const char *key, json_t *value);
void json_push(json_t *array, json_t *value);
/* Sets key, and key_base64 to the exact bytes if they are not UTF-8. */
void json_put_bytes(json_t *object, const char *key, const char *bytes, size_t len);
/* The exact path that json_put_bytes stored, or NULL. */
const char *json_get_path(struct arena *arena, const json_t *object, const char *key);
const char *json_get_text(const json_t *object, const char *key); /* "" when absent */

/* One line, in ASCII, so that no character in it can act on a terminal. */
void json_add_line(struct buf *out, const json_t *value);
void json_print(const json_t *value);
/* NULL with errno set; EBADMSG when the content is not JSON. */
json_t *json_read_file(int dir, const char *path);
json_t *json_parse(struct slice text);
