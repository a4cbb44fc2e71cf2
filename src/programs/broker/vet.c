/*
 * A provider can search, fetch and run code for its caller, which would lead round any allowlist,
 * and it holds what others have stored in the account. Keys are compared in any case, since a
 * gateway on the way may read them so.
 */
#include "base/text.h"
#include "programs/broker/parsers.h"

enum {
	LONGEST_NAME = 256,
	LEAST_DATA_DEPTH = 2,
	ITEM_DEPTH = 2
};

struct vet {
	struct arena *arena;
	const struct vetting *rules;
	struct inference *inference;
	struct error *err;
	bool has_refused_message;
};

/* An object whose members are being vetted. Its type is found once, however many ask for it. */
struct parent {
	const struct value *object;
	int depth;
	bool has_type;
};

/* Members that other servers have added at the top of OpenAI's form, and the word for each. */
static const char *const granted_extensions[][2] = {
	{ "data_sources", "data_sources" },                              /* Azure */
	{ "dataSources", "data_sources" },     { "plugins", "plugins" }, /* OpenRouter */
	{ "preset", "stored_prompt" },         { "kv_transfer_params", "kv_transfer" }, /* vLLM */
	{ "search_parameters", "web_search" },                                          /* xAI */
	{ "enable_search", "web_search" },                                              /* Qwen */
};

static const char *const tool_aliases[][2] = {
	{ "mcp_toolset", "mcp" },
	{ "mcp_tool_reference", "mcp" },
	{ "mcp_toolset_reference", "mcp" },
	{ "web_search_preview", "web_search" },
	{ "openrouter:web_search", "web_search" },
	{ "openrouter:web_fetch", "web_fetch" },
	{ "code_interpreter", "code_execution" },
	{ "shell", "code_execution" },
};

static bool is_unset(const struct value *value)
{
	return value_is(value, VALUE_NULL) || value_is(value, VALUE_FALSE) ||
	       (value_is(value, VALUE_LIST) && !value_item(value, 0));
}

/* With a NULL text, any value but null will do. */
static bool has_member(const struct value *object, const char *name, const char *text)
{
	each_member(value, object)
		if (is_word(value->key, name) &&
		    (text ? is_word(value_text(value), text) : !value_is(value, VALUE_NULL)))
			return true;
	return false;
}

/* NULL unless it is a name that every reader takes for the same. */
static const char *name_in(const struct value *value)
{
	const char *text = value_whole_text(value);
	return text && *text && strlen(text) <= LONGEST_NAME ? text : NULL;
}

static bool member_is_exactly(const struct value *object, const char *name, const char *text)
{
	const char *found = name_in(only_member(object, name));
	return found && text_equal(found, text);
}

static int require(const struct vet *vet, const char *word)
{
	vet->inference->cost.is_open_ended = true;
	return vet_require(vet->rules, word, vet->err);
}

/* A tool's type without its date, which is _20250305 or _2025_03_11. */
static const char *undated(char type[static LONGEST_NAME + 1], const char *name)
{
	size_t len = strlen(name);
	for (size_t at = len; at-- > 0;) {
		if (name[at] == '_' && at + 1 < len)
			len = at;
		else if (name[at] < '0' || name[at] > '9')
			break;
	}
	memcpy(type, name, len);
	type[len] = '\0';
	return type;
}

/* A reference names a tool that was vetted where it was defined, and does not say who runs it. */
static bool is_run_by_client(const struct value *tool, const char *type, bool is_reference)
{
	if (text_equal(type, "shell"))
		return is_reference ||
		       member_is_exactly(only_member(tool, "environment"), "type", "local");
	if (text_equal(type, "tool_search") || text_equal(type, "video_read"))
		return is_reference || member_is_exactly(tool, "execution", "client");
	return is_word_of(type,
			  "custom function namespace bash computer computer_use "
			  "computer_use_preview computer_toolset browser_toolset text_editor "
			  "memory wait local_shell apply_patch tool_reference tool_definition");
}

static int vet_tool(const struct vet *vet, const struct value *tool, bool is_reference)
{
	char buffer[LONGEST_NAME + 1];
	if (!value_is(tool, VALUE_OBJECT))
		return fail(vet->err, "tools must be a list of objects");
	each_member(value, tool) {
		if (!is_word(value->key, "type") || value_is(value, VALUE_NULL))
			continue;
		if (!name_in(value) || !text_only(name_in(value), ALPHANUMERIC "_-:"))
			return fail(vet->err, "a tool's type cannot be read");
		const char *word = undated(buffer, name_in(value));
		cost_add_tool(&vet->inference->cost, word);
		if (is_run_by_client(tool, word, is_reference))
			continue;
		array_each(alias, tool_aliases)
			word = text_equal(word, (*alias)[0]) ? (*alias)[1] : word;
		if (require(vet, word) < 0)
			return -1;
	}
	return 0;
}

static int vet_tool_list(const struct vet *vet, const struct value *tools, bool are_references)
{
	if (!value_is(tools, VALUE_LIST) && !is_unset(tools))
		return fail(vet->err, "tools must be a list of objects");
	each_item(tool, tools)
		if (vet_tool(vet, tool, are_references) < 0)
			return -1;
	return 0;
}

/* In OpenAI's configuration_update, it is an object of changes to the list. */
static int vet_tools(const struct vet *vet, const struct value *parent, const struct value *tools)
{
	if (!value_is(tools, VALUE_OBJECT))
		return vet_tool_list(vet, tools,
				     member_is_exactly(parent, "type", "allowed_tools"));
	each_member(list, tools) {
		if (!is_word_of(list->key, "add replace remove"))
			return fail(vet->err, "tools must be a list of objects");
		if (vet_tool_list(vet, list, is_word(list->key, "remove")) < 0)
			return -1;
	}
	return 0;
}

/* These are known for tools in any place, so a new place for one is no way round. */
static bool is_hosted_type(const struct value *value)
{
	static const char *const hosted[] = { "web_search",       "web_search_preview",
					      "web_fetch",        "code_execution",
					      "code_interpreter", "mcp",
					      "mcp_toolset",      "file_search",
					      "image_generation", "advisor" };
	char buffer[LONGEST_NAME + 1];
	const char *name = name_in(value), *type = name ? undated(buffer, name) : "";
	return array_any(word, hosted, is_word(type, *word));
}

/* As in gpt-4o-search-preview, and not as in deep-research. */
static bool searches_by_itself(const char *model)
{
	for (const char *at = model; (at = strcasestr(at, "search")); at++)
		if (at == model || !strchr(LOWER_CASE UPPER_CASE, at[-1]))
			return true;
	return strcasestr(model, ":online") || strcasestr(model, "perplexity/") ||
	       strncasecmp(model, "sonar", strlen("sonar")) == 0 ||
	       strcasestr(model, "groq/compound");
}

static int vet_model(const struct vet *vet, const char *model)
{
	if ((text_starts(model, "arn:") && strcasestr(model, ":prompt/")) ||
	    strcasestr(model, "@preset/"))
		return require(vet, "stored_prompt");
	return vet->inference->api == API_OPENAI && searches_by_itself(model)
		       ? require(vet, "web_search")
		       : 0;
}

/* One that a tool or a fallback names. The supervisor holds each to model.models. */
static int add_model(const struct vet *vet, const struct value *value)
{
	string_list *models = &vet->inference->other_models;
	if (!name_in(value))
		return fail(vet->err, "a model that the body names cannot be read");
	if (!list_has(models, name_in(value)))
		vec_push(vet->arena, models, arena_strdup(vet->arena, name_in(value)));
	return models->len > MOST_MODELS
		       ? fail(vet->err, "the body names more than %d models", MOST_MODELS)
		       : vet_model(vet, name_in(value));
}

static int vet_fallbacks(const struct vet *vet, const struct value *fallbacks)
{
	bool names_each = value_is(fallbacks, VALUE_LIST);
	each_item(entry, fallbacks) {
		if (value_is(entry, VALUE_STRING) && add_model(vet, entry) < 0)
			return -1;
		names_each &= value_is(entry, VALUE_STRING) || has_member(entry, "model", NULL);
	}
	return names_each || !vet->rules->limits_models
		       ? 0
		       : fail(vet->err, "fallbacks must name each model, so that it can be "
					"held to model.models");
}

static bool is_inline(const struct value *value)
{
	return value_is(value, VALUE_NULL) || text_starts(value_text(value), "data:");
}

static bool names_url(const struct value *value)
{
	each_member(part, value)
		if (is_word(part->key, "url") && !is_inline(part))
			return true;
	return !value_is(value, VALUE_OBJECT) && !is_inline(value);
}

/* The provider keeps earlier replies, and those of this run are the caller's own. */
static int vet_reply_id(const struct vet *vet, const struct value *id)
{
	return name_in(id) && json_object_get(vet->rules->reply_ids, name_in(id))
		       ? 0
		       : require(vet, "stored_conversation");
}

/* An item of OpenAI's input that has an id and no type is a reference too. */
static bool is_item_reference(const struct vet *vet, const struct parent *item)
{
	if (item->has_type)
		return has_member(item->object, "type", "item_reference");
	return vet->inference->api == API_OPENAI && item->depth == ITEM_DEPTH &&
	       !has_member(item->object, "role", NULL);
}

static const char *type_of(const struct parent *parent)
{
	return value_text(value_member(parent->object, "type"));
}

/* The caller's own data, or the provider's earlier words, in which a key asks for nothing. */
static bool is_data(const struct vet *vet, const struct parent *parent, const char *key,
		    const struct key_rule *rule)
{
	const char *providers_key = vet->rules->provider->data_key;
	bool is_deep = parent->depth >= LEAST_DATA_DEPTH;
	if (is_deep && providers_key && text_equal(key, providers_key))
		return true;
	switch (rule->data) {
	case DATA_NOWHERE:
		break;
	case DATA_ANYWHERE:
		return true;
	case DATA_AT_TOP:
		return parent->depth == 0 && text_equal(key, rule->name);
	case DATA_BELOW_TOP:
		return parent->depth > 0;
	case DATA_DEEP:
		return is_deep;
	case DATA_SCHEMA:
		return is_deep || (parent->depth > 0 && text_equal(key, rule->name) &&
				   text_equal(type_of(parent), "json_schema"));
	case DATA_IN_TOOL_USE:
		return is_deep && text_equal(key, rule->name) &&
		       vet->inference->api != API_OPENAI &&
		       (text_ends(type_of(parent), "tool_use") ||
			value_member(parent->object, "toolUseId"));
	case DATA_IN_CODE_OUTPUT:
		return is_deep && text_equal(key, rule->name) &&
		       text_ends(type_of(parent), "code_execution_output");
	case DATA_IN_FILE_SEARCH:
		return is_deep && text_equal(key, rule->name) &&
		       text_equal(type_of(parent), "file_search_call");
	}
	return false;
}

static int vet_member(const struct vet *vet, const struct parent *parent, const struct value *value,
		      const struct key_rule *rule)
{
	if (is_unset(value))
		return 0;
	cost_add_member(&vet->inference->cost, rule->cost, value, parent->depth);
	switch (rule->check) {
	case CHECK_NOTHING:
		break;
	case CHECK_TOOLS:
		return vet_tools(vet, parent->object, value);
	case CHECK_TOOL:
	case CHECK_TOOL_REFERENCE:
		return value_is(value, VALUE_OBJECT)
			       ? vet_tool(vet, value, rule->check == CHECK_TOOL_REFERENCE)
			       : 0;
	case CHECK_TYPE:
		return is_hosted_type(value) ? vet_tool(vet, parent->object, false) : 0;
	case CHECK_MODEL:
		return parent->depth > 0 ? add_model(vet, value) : 0;
	case CHECK_MODELS:
		return parent->depth == 0 ? vet_fallbacks(vet, value) : 0;
	case CHECK_FALLBACKS:
		return vet_fallbacks(vet, value);
	case CHECK_REPLY_ID:
		return vet_reply_id(vet, value);
	case CHECK_MESSAGE_ID:
		return parent->has_type ? vet_reply_id(vet, value) : 0;
	case CHECK_ITEM_ID:
		return is_item_reference(vet, parent) ? vet_reply_id(vet, value) : 0;
	case CHECK_SOURCE:
		return has_member(value, "type", "url") || has_member(value, "url", NULL)
			       ? require(vet, "url_sources")
			       : 0;
	case CHECK_URL:
		return names_url(value) ? require(vet, "url_sources") : 0;
	}
	return rule->word ? require(vet, rule->word) : 0;
}

static int vet_spelling(const struct vet *vet, const char *key, int depth)
{
	const char *letter = key;
	while (*letter && !(*letter & 0x80))
		letter++;
	if (!*letter)
		return 0;
	/* Go takes U+017F for an s, and U+212A for a k. */
	if (strstr(key, "\xc5\xbf") || strstr(key, "\xe2\x84\xaa"))
		return fail(vet->err, "a key could be read as another");
	return depth == 0 ? fail(vet->err, "a key at the top of the body is not ASCII") : 0;
}

/* The reader bounds the depth. */
static int vet_value(const struct vet *vet, const struct value *value, int depth)
{
	each_item(item, value)
		if (vet_value(vet, item, depth + 1) < 0)
			return -1;
	struct parent parent = { .object = value,
				 .depth = depth,
				 .has_type = has_member(value, "type", NULL) };
	each_member(member, value) {
		const struct key_rule *rule = key_rule_of(member);
		if (is_data(vet, &parent, member->key, rule))
			continue;
		if (vet_spelling(vet, member->key, depth) < 0 ||
		    vet_member(vet, &parent, member, rule) < 0 ||
		    (member->span > 1 && vet_value(vet, member, depth + 1) < 0))
			return -1;
	}
	return 0;
}

static int vet_top(const struct vet *vet, const char *key, const struct value *value)
{
	struct inference *inference = vet->inference;
	if (is_word(key, "model") && (!text_equal(key, "model") || !name_in(value)))
		return fail(vet->err, "the body's model cannot be read");
	if (is_word(key, "model") && !inference->model)
		inference->model = arena_strdup(vet->arena, name_in(value));
	if (is_unset(value) || inference->api != API_OPENAI)
		return 0;
	array_each(member, granted_extensions)
		if (is_word(key, (*member)[0]))
			return require(vet, (*member)[1]);
	if (is_word(key, "background"))
		return fail(vet->err, "a call in the background could not be counted");
	return is_word(key, "prompt") && value_is(value, VALUE_OBJECT)
		       ? require(vet, "stored_prompt")
		       : 0;
}

/* Bedrock counts the tokens of a body that is wrapped in base64. */
static int vet_wrapped(const struct vet *vet, const struct value *body)
{
	auto_buf struct buf bytes = { 0 };
	auto_marks struct marks marks = { 0 };
	const char *wrapped = value_text(
		value_member(value_member(value_member(body, "input"), "invokeModel"), "body"));
	if (!*wrapped)
		return 0;
	base64_read(wrapped, &bytes);
	const struct value *inner = body_read(&marks, slice_of(&bytes), NULL, vet->err);
	return inner ? vet_value(vet, inner, 0) : -1;
}

/* No rule for the rest of the body may look into these lists, since it finds them empty. */
static bool take_message(void *argument, const char *list_key, const struct value *message)
{
	struct vet *vet = argument;
	if (!text_equal(list_key, "messages") && !text_equal(list_key, "input") &&
	    !text_equal(list_key, "contents"))
		return false;
	if (vet->has_refused_message)
		return true;
	int status = vet->inference->api == API_GEMINI
			     ? vet_gemini(vet->arena, vet->rules, list_key, message, vet->inference,
					  vet->err)
			     : vet_value(vet, message, ITEM_DEPTH);
	vet->has_refused_message = status < 0;
	return true;
}

static int vet_rest(const struct vet *vet, const struct value *body)
{
	struct inference *inference = vet->inference;
	if (!value_is(body, VALUE_OBJECT))
		return fail(vet->err, "the body must be one JSON object");
	if (inference->api == API_GEMINI)
		return vet_gemini(vet->arena, vet->rules, NULL, body, inference, vet->err);
	each_member(member, body)
		if (vet_top(vet, member->key, member) < 0)
			return -1;
	if (inference->model && vet_model(vet, inference->model) < 0)
		return -1;
	return vet_value(vet, body, 0) < 0 ? -1 : vet_wrapped(vet, body);
}

int vet_body(struct arena *arena, const struct vetting *vetting, struct slice body,
	     struct marks *rest, struct inference *inference, struct error *err)
{
	struct vet vet = { .arena = arena, .rules = vetting, .inference = inference, .err = err };
	struct item_taker taker = { .take = take_message, .argument = &vet };
	/* It goes on after a refused message, since the record needs the call's model. */
	if (!body_read(rest, body, &taker, err) || vet_rest(&vet, rest->root) < 0)
		return -1;
	return vet.has_refused_message ? -1 : 0;
}
