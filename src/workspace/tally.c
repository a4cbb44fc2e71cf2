#include "workspace/tally.h"

#include "base/text.h"

static void fold(json_t *by_path, json_t *later)
{
	auto_buf struct buf key = { 0 };
	buf_printf(&key, "%s%s", json_get_text(later, "path"), json_get_text(later, "path_base64"));
	const char *before = json_get_text(json_object_get(by_path, key.data), "kind");
	const char *kind = json_get_text(later, "kind");
	if (text_equal(before, "added") && text_equal(kind, "deleted")) {
		json_object_del(by_path, key.data);
		return;
	}
	json_t *change = must_have(json_copy(later));
	if (text_equal(before, "added"))
		json_put(change, "kind", json_text("added"));
	else if (*before && text_equal(kind, "added"))
		json_put(change, "kind", json_text("modified"));
	json_put(by_path, key.data, change);
}

void tally_add(struct tally *tally, const json_t *changes)
{
	tally->has_gaps |= !changes;
	if (!tally->by_path)
		tally->by_path = must_have(json_object());
	json_each(change, changes)
		fold(tally->by_path, change);
}

json_t *tally_to_json(const struct tally *tally)
{
	auto_arena struct arena arena = { 0 };
	string_list keys = { 0 };
	if (tally->has_gaps)
		return NULL;
	json_t *list = json_array();
	json_each_member(key, change, tally->by_path)
		vec_push(&arena, &keys, key);
	vec_sort(&keys, compare_strings);
	vec_each(path, &keys)
		json_push(list, json_incref(json_object_get(tally->by_path, *path)));
	return list;
}

void tally_clear(struct tally *tally)
{
	json_decref(tally->by_path);
	*tally = (struct tally){ 0 };
}
