/* A body in Gemini's form. Its server takes each key both as fileData and as file_data. */
#include <ctype.h>

#include "base/text.h"
#include "programs/broker/parsers.h"

struct vet {
	struct arena *arena;
	const struct vetting *rules;
	struct inference *inference;
	struct error *err;
};

/* In lower case and without underscores, or "" for a key that no version of the API has. */
struct plain_key {
	char text[64];
};

static struct plain_key plain_key(const char *key)
{
	struct plain_key plain = { "" };
	size_t len = 0;
	for (size_t i = 0; key[i]; i++) {
		if (i + 1 == sizeof plain.text || !(isalnum((uint8_t)key[i]) || key[i] == '_'))
			return (struct plain_key){ "" };
		if (key[i] != '_')
			plain.text[len++] = (char)tolower(key[i]);
	}
	return plain;
}

static int require(const struct vet *vet, const char *word)
{
	vet->inference->cost.is_open_ended = true;
	return vet_require(vet->rules, word, vet->err);
}

/* A tool is an object with its kind for a key. Each kind but two runs at the provider. */
static int vet_tool(const struct vet *vet, const char *key)
{
	static const char *const words[][2] = {
		{ "googlesearch googlesearchretrieval enterprisewebsearch", "web_search" },
		{ "urlcontext", "web_fetch" },
		{ "codeexecution", "code_execution" },
		{ "filesearch", "file_search" },
		{ "googlemaps", "google_maps" },
		{ "mcpservers", "mcp" },
	};
	if (is_word_of(key, "functiondeclarations computeruse"))
		return 0;
	array_each(row, words)
		if (is_word_of(key, (*row)[0]))
			return require(vet, (*row)[1]);
	return require(vet, key);
}

static int add_model(const struct vet *vet, const struct value *value)
{
	string_list *models = &vet->inference->other_models;
	const char *name = value_whole_text(value);
	if (!name || models->len == MOST_MODELS)
		return fail(vet->err, "a model that the body names cannot be read");
	name += text_starts(name, "models/") ? strlen("models/") : 0;
	if (!list_has(models, name))
		vec_push(vet->arena, models, arena_strdup(vet->arena, name));
	return 0;
}

/* The caller's own data, in which a key asks for nothing. */
static bool is_data(const char *parent, const char *key)
{
	static const char *const places[][2] = {
		{ "functioncall toolcall", "args" },
		{ "functionresponse toolresponse", "response" },
		{ "functiondeclarations",
		  "parameters parametersjsonschema response responsejsonschema" },
		{ "generationconfig", "responseschema responsejsonschema responseformat" },
		{ "parts", "partmetadata" },
		{ "body", "labels" },
	};
	return array_any(place, places,
			 is_word_of(parent, (*place)[0]) && is_word_of(key, (*place)[1]));
}

static int vet_member(const struct vet *vet, const char *parent, const char *key,
		      const struct value *value)
{
	struct cost *cost = &vet->inference->cost;
	if (text_equal(parent, "tools"))
		return vet_tool(vet, key);
	if (text_equal(key, "model"))
		return add_model(vet, value);
	if (text_equal(key, "cachedcontent"))
		return require(vet, "stored_conversation");
	if (text_equal(key, "filedata"))
		return require(vet, "url_sources");
	if (is_word_of(key, "maxoutputtokens candidatecount"))
		cost_add_member(cost, *key == 'm' ? COST_OUTPUT : COST_SAMPLES, value, 0);
	if (text_equal(key, "inlinedata"))
		cost_add_member(cost,
				text_starts(value_text(value_member(value, "mimeType")), "image/")
					? COST_IMAGE
					: COST_OPEN_ENDED,
				value, 0);
	return 0;
}

/* The reader bounds the depth. A list may also be given as its one item. */
static int vet_tree(const struct vet *vet, const char *parent, const struct value *tree)
{
	each_item(item, tree)
		if (vet_tree(vet, parent, item) < 0)
			return -1;
	each_member(value, tree) {
		struct plain_key key = plain_key(value->key);
		if (!*key.text)
			return fail(vet->err, "a key could be read as another");
		if (!value_is(value, VALUE_NULL) && !is_data(parent, key.text) &&
		    (vet_member(vet, parent, key.text, value) < 0 ||
		     vet_tree(vet, key.text, value) < 0))
			return -1;
	}
	return 0;
}

int vet_gemini(struct arena *arena, const struct vetting *vetting, const char *key,
	       const struct value *value, struct inference *inference, struct error *err)
{
	return vet_tree(&(struct vet){ arena, vetting, inference, err }, key ? key : "body", value);
}
