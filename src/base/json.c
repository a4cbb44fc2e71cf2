#include "base/json.h"

#include "base/base64.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

#define LARGEST_FILE (2 * GIB)

json_t *json_text(const char *text)
{
	if (!text)
		return json_null();
	auto_buf struct buf valid = { 0 };
	text_add_as_utf8(&valid, text, strlen(text));
	return must_have(json_stringn_nocheck(buf_text(&valid), valid.len));
}

json_t *json_texts(const char *const *texts, size_t count)
{
	json_t *array = must_have(json_array());
	for (size_t i = 0; i < count; i++)
		json_push(array, json_text(texts[i]));
	return array;
}

void json_put(json_t *object, const char *key, json_t *value)
{
	must_have(json_object_set_new(object, key, value) == 0 ? object : NULL);
}

void json_push(json_t *array, json_t *value)
{
	must_have(json_array_append_new(array, value) == 0 ? array : NULL);
}

bool json_add_once(json_t *set, const char *text)
{
	if (json_object_get(set, text))
		return false;
	must_have(json_object_set_new_nocheck(set, text, json_null()) == 0 ? set : NULL);
	return true;
}

/* Each form goes as soon as it has been copied, since captured output is large. */
static void put_forms(json_t *object, const char *key, struct slice bytes, struct buf *owner)
{
	auto_arena struct arena arena = { 0 };
	struct buf valid = { 0 };
	bool exact = text_add_as_utf8(&valid, (const char *)bytes.ptr, bytes.len);
	json_put(object, key, json_stringn_nocheck(buf_text(&valid), valid.len));
	buf_free(&valid);
	const char *encoded = exact ? NULL : base64_of(&arena, bytes, false);
	buf_free(owner);
	if (encoded)
		json_put(object, arena_printf(&arena, "%s_base64", key),
			 json_string_nocheck(encoded));
}

void json_put_bytes(json_t *object, const char *key, const char *bytes, size_t len)
{
	put_forms(object, key, (struct slice){ (const uint8_t *)bytes, len }, &(struct buf){ 0 });
}

void json_put_buf(json_t *object, const char *key, struct buf *bytes)
{
	put_forms(object, key, slice_of(bytes), bytes);
}

const char *json_get_path(struct arena *arena, const json_t *object, const char *key)
{
	auto_buf struct buf exact = { 0 };
	const char *encoded = json_get_text(object, arena_printf(arena, "%s_base64", key));
	const char *path = json_string_value(json_object_get(object, key));
	if (*encoded)
		path = base64_read(encoded, &exact) ? exact.data : NULL;
	return path ? arena_strdup(arena, path) : NULL;
}

const char *json_get_text(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));
	return text ? text : "";
}

json_int_t json_get_int(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

bool json_get_bool(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

struct slice json_bytes(const json_t *value)
{
	return (struct slice){ .ptr = (const uint8_t *)json_string_value(value),
			       .len = json_string_length(value) };
}

string_list json_strings(struct arena *arena, const json_t *array)
{
	string_list strings = { 0 };
	json_each(item, array)
		vec_push(arena, &strings, json_is_string(item) ? json_string_value(item) : "");
	return strings;
}

json_t *json_parse(struct slice text)
{
	return json_loadb((const char *)text.ptr, text.len, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL,
			  NULL);
}

json_t *json_read_file(int dir, const char *path)
{
	auto_buf struct buf text = { 0 };
	if (read_file(dir, path, LARGEST_FILE, &text) < 0)
		return NULL;
	json_t *value = json_parse(slice_of(&text));
	if (!value)
		errno = EBADMSG;
	return value;
}
