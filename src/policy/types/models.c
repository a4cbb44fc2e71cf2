/* model.others: each item has the keys of `model`, and is read by their rows. */
#include "base/text.h"
#include "policy/keys.h"

#define SECTION "model."

#define each_model_key(row) \
	for (const struct key *(row) = policy_keys; (row) < policy_keys + policy_key_count; \
	     (row)++) \
		if (text_starts((row)->name, SECTION) && (row)->type != &type_models)

static size_t offset_in_model(const struct key *row)
{
	return row->offset - offsetof(struct policy, model);
}

static int read_field(struct arena *arena, const struct key *row, const struct node *node,
		      struct model_policy *model, struct error *err)
{
	bool has_items = row->type->is_list && node->kind == NODE_LIST;
	for (size_t i = 0; i < (has_items ? node->items.len : 1); i++)
		if (row->type->read(arena, row, has_items ? node->items.at[i] : node,
				    (char *)model + offset_in_model(row), err) < 0)
			return row->type->blames_itself ? -1 : blame_field(node, row->name, err);
	return 0;
}

READER(read_model)
{
	static const char *const fields[] = { "provider",     "endpoint", "secret", "models",
					      "hosted_tools", "prices",   NULL };
	struct model_list *others = field;
	struct model_policy model = { PROVIDER_NONE, .source = node };
	struct grant grant;
	if (others->len == MAX_MODELS - 1)
		return fail_at(node, err, "model.others may have at most %d items", MAX_MODELS - 1);
	if (node->kind != NODE_MAP || !node_get(node, "provider"))
		return fail_at(node, err,
			       "model.others: expected a mapping like {provider: gemini}");
	if (read_nested_grant(node, fields, &grant, err) < 0)
		return -1;
	if (grant.until || grant.reason)
		return fail_at(node, err, "model.others: a model takes no until and no reason");
	each_model_key(row)
	{
		const struct node *value = node_get(node, row->name + strlen(SECTION));
		if (value && read_field(arena, row, value, &model, err) < 0)
			return -1;
	}
	vec_push(arena, others, model);
	return 0;
}

static json_t *show_models(const struct key *key, const void *field)
{
	const struct model_list *others = field;
	json_t *all = others->len ? json_array() : NULL;
	vec_each(model, others) {
		json_t *object = json_object();
		each_model_key(row)
		{
			json_t *value =
				row->type->show(row, (const char *)model + offset_in_model(row));
			if (value)
				json_put(object, row->name + strlen(SECTION), value);
		}
		json_push(all, object);
	}
	return all;
}

const struct key_type type_models = {
	"list of models",
	read_model,
	show_models,
	"{\"type\":\"object\",\"required\":[\"provider\"],\"additionalProperties\":false,"
	"\"properties\":{\"provider\":{\"type\":\"string\"},\"endpoint\":{\"type\":\"string\"},"
	"\"prices\":{\"type\":\"object\"},"
	"\"secret\":{\"type\":\"object\"},\"models\":{\"type\":[\"string\",\"array\"]},"
	"\"hosted_tools\":{\"type\":[\"string\",\"array\"]}}}",
	.is_list = true,
	.blames_itself = true,
};
