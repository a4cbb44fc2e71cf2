#include "programs/broker/json/value.h"

#include <math.h>

#include "base/text.h"

void marks_free(struct marks *marks)
{
	free(marks->root);
	free(marks->decoded);
	*marks = (struct marks){ 0 };
}

const struct value *value_member(const struct value *object, const char *key)
{
	size_t len = strlen(key);
	each_member(member, object)
		if (member->key_len == len && memcmp(member->key, key, len) == 0)
			return member;
	return NULL;
}

const struct value *value_item(const struct value *list, size_t index)
{
	each_item(item, list)
		if (index-- == 0)
			return item;
	return NULL;
}

size_t value_item_count(const struct value *list)
{
	size_t count = 0;
	each_item(item, list)
		count++;
	return count;
}

static const char *decode(const struct value *string, size_t *len)
{
	char *room = string->key + string->key_len + 1;
	*len = string_decode((struct slice){ string->source + 1, string->source_len - 2 }, room);
	return room;
}

const char *value_text(const struct value *value)
{
	size_t len;
	return value_is(value, VALUE_STRING) ? decode(value, &len) : "";
}

const char *value_whole_text(const struct value *value)
{
	size_t len = 0;
	const char *text = value_is(value, VALUE_STRING) ? decode(value, &len) : NULL;
	return text && strlen(text) == len ? text : NULL;
}

double value_number(const struct value *value)
{
	if (!value_is(value, VALUE_NUMBER))
		return 0;
	auto_free char *text = must_have(strndup((const char *)value->source, value->source_len));
	return strtod(text, NULL);
}

/* The reader bounds the depth and the size. */
json_t *value_to_json(const struct value *value)
{
	size_t len;
	if (!value)
		return NULL;
	if (value->kind == VALUE_STRING) {
		const char *text = decode(value, &len);
		return must_have(json_stringn_nocheck(text, len));
	}
	if (value->kind == VALUE_NUMBER) {
		double number = value_number(value);
		return isfinite(number) ? must_have(json_real(number)) : json_null();
	}
	if (value->kind != VALUE_LIST && value->kind != VALUE_OBJECT)
		return value->kind == VALUE_NULL ? json_null()
						 : json_boolean(value->kind == VALUE_TRUE);
	json_t *tree = must_have(value->kind == VALUE_LIST ? json_array() : json_object());
	each_item(item, value)
		json_push(tree, value_to_json(item));
	each_member(member, value)
		if (json_object_setn_new_nocheck(tree, member->key, member->key_len,
						 value_to_json(member)) < 0)
			must_have(NULL);
	return tree;
}
