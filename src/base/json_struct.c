#include "base/json_struct.h"

json_t *json_from_struct(const struct member *members, const void *from)
{
	json_t *object = must_have(json_object());
	for (const struct member *member = members; member->key; member++) {
		const void *place = (const char *)from + member->offset;
		const string_list *texts = place;
		if (member->type == MEMBER_FLAG)
			json_put(object, member->key, json_boolean(*(const bool *)place));
		else if (member->type == MEMBER_UNSIGNED)
			json_put(object, member->key, json_integer(*(const unsigned *)place));
		else if (member->type == MEMBER_TEXTS)
			json_put(object, member->key, json_texts(texts->at, texts->len));
		else if (*(const char *const *)place)
			json_put(object, member->key, json_text(*(const char *const *)place));
	}
	return object;
}

static const char *text_of(struct arena *arena, const json_t *value)
{
	return json_is_string(value) ? arena_strdup(arena, json_string_value(value)) : NULL;
}

static string_list texts_of(struct arena *arena, const json_t *array)
{
	string_list texts = { 0 };
	for (size_t i = 0; json_is_string(json_array_get(array, i)); i++)
		vec_push(arena, &texts, text_of(arena, json_array_get(array, i)));
	return texts;
}

void json_to_struct(struct arena *arena, const struct member *members, const json_t *from, void *to)
{
	for (const struct member *member = members; member->key; member++) {
		void *place = (char *)to + member->offset;
		const json_t *value = json_object_get(from, member->key);
		if (member->type == MEMBER_FLAG)
			*(bool *)place = json_is_true(value);
		else if (member->type == MEMBER_UNSIGNED)
			*(unsigned *)place = (unsigned)json_integer_value(value);
		else if (member->type == MEMBER_TEXTS)
			*(string_list *)place = texts_of(arena, value);
		else
			*(const char **)place = text_of(arena, value);
	}
}
