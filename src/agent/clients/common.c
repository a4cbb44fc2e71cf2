/* What several clients' files need. */
#include "agent/clients/client.h"
#include "base/text.h"

void list_add_all(struct arena *arena, string_list *list, const char *const *texts)
{
	for (; *texts; texts++)
		vec_push(arena, list, *texts);
}

const char *json_as_text(struct arena *arena, const json_t *value)
{
	auto_free char *dumped =
		value ? json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | json_exact_reals(value))
		      : NULL;
	return arena_strdup(arena, dumped ? dumped : "");
}

bool is_openrouter(const struct model_policy *model)
{
	return (model->login && text_equal(model->login->variable, "OPENROUTER_API_KEY")) ||
	       (model->endpoint.text && text_starts(model->endpoint.text, OPENROUTER_URL));
}

const char *model_url(struct arena *arena, size_t index, const char *path)
{
	return arena_printf(arena, "http://127.0.0.1:%zu%s", MODEL_PORT + index, path);
}

const char *target_of_tool(struct arena *arena, const json_t *input)
{
	static const char *const keys[] = { "command", "file_path", "url", "prompt" };
	array_each(key, keys)
		if (*json_get_text(input, *key))
			return json_get_text(input, *key);
	return json_as_text(arena, input);
}
