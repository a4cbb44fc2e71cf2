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
/* For an object that serves as a set. Returns whether the text is new to it. */
bool json_add_once(json_t *set, const char *text);
/* Sets key, and key_base64 to the exact bytes if they are not UTF-8. */
void json_put_bytes(json_t *object, const char *key, const char *bytes, size_t len);
/* The same, and frees the bytes. */
void json_put_buf(json_t *object, const char *key, struct buf *bytes);
/* The exact path that json_put_bytes stored, or NULL. */
const char *json_get_path(struct arena *arena, const json_t *object, const char *key);
const char *json_get_text(const json_t *object, const char *key); /* "" when absent */
json_int_t json_get_int(const json_t *object, const char *key);   /* 0 when absent */
bool json_get_bool(const json_t *object, const char *key);        /* false when absent */
/* A string's bytes, NULs included. Anything else gives a NULL ptr. */
struct slice json_bytes(const json_t *value);
/* The strings of an array, which stay the array's. An item that is not a string gives "". */
string_list json_strings(struct arena *arena, const json_t *array);
/* Declares item, and item_index. Anything but an array has no items. */
#define json_each(item, array) \
	for (size_t item##_index = 0, item##_once = 1; item##_once; item##_once = 0) \
		for (json_t * (item); ((item) = json_array_get(array, item##_index)); \
		     item##_index++)

/* Declares key and value. Anything but an object has no members. */
#define json_each_member(key, value, object) \
	for (const char *(key) = "", *key##_once = ""; key##_once; key##_once = NULL) \
		for (json_t * (value); key##_once; key##_once = NULL) \
			json_object_foreach((json_t *)(object), key, value)

/* The flag for a dump in which 0.3 stays short, unless another number needs more digits. */
size_t json_exact_reals(const json_t *value);
/* One line, in ASCII, so that no character in it can act on a terminal. */
void json_add_line(struct buf *out, const json_t *value);
void json_print(const json_t *value);
/* Replaces the file with that line, atomically. Returns -1 with errno set. */
int json_write_file(int dir, const char *name, const json_t *value);
/* NULL with errno set; EBADMSG when the content is not JSON. */
json_t *json_read_file(int dir, const char *path);
json_t *json_parse(struct slice text);
