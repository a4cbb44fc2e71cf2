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
};

/* Members that need a grant wherever they stand, and its word. */
static const char *const granted_members[][2] = {
	{ "mcp_servers", "mcp" },
	{ "server_url", "mcp" },
	{ "container", "code_execution" },
	{ "web_search_options", "web_search" },
	{ "systemTool", "system_tool" },
	{ "s3Location", "url_sources" },
	{ "promptVariables", "stored_prompt" },
	{ "file_id", "stored_files" },
	{ "file_ids", "stored_files" },
	{ "skill_id", "stored_files" },
	{ "conversation", "stored_conversation" },
	{ "user_profile_id", "user_profile" },
	{ "projectIdentifier", "project" },
	{ "workspace_id", "project" },
};

/* The same at the top of a body in OpenAI's form, where other servers have added them. */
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

static bool is(const char *key, const char *name)
{
	return strcasecmp(key, name) == 0;
}

static bool is_unset(const json_t *value)
{
	return json_is_null(value) || json_is_false(value) ||
	       (json_is_array(value) && !json_array_size(value));
}

/* With a NULL text, any value but null will do. */
static bool has_member(const json_t *object, const char *name, const char *text)
{
	json_each_member(key, value, object)
		if (is(key, name) &&
		    (text ? json_is_string(value) && is(json_string_value(value), text)
			  : !json_is_null(value)))
			return true;
	return false;
}

/* NULL unless it is a name that every reader takes for the same. */
static const char *name_in(const json_t *value)
{
	const char *text = json_string_value(value);
	return text && *text && strlen(text) == json_string_length(value) &&
			       strlen(text) <= LONGEST_NAME
		       ? text
		       : NULL;
}

static bool member_is_exactly(const json_t *object, const char *name, const char *text)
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
	memcpy(type, name, strlen(name) + 1);
	for (char *last; (last = strrchr(type, '_')) && text_only(last + 1, DIGITS);)
		*last = '\0';
	return type;
}

/* A reference names a tool that was vetted where it was defined, and does not say who runs it. */
static bool is_run_by_client(const json_t *tool, const char *type, bool is_reference)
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

static int vet_tool(const struct vet *vet, const json_t *tool, bool is_reference)
{
	char buffer[LONGEST_NAME + 1];
	if (!json_is_object(tool))
		return fail(vet->err, "tools must be a list of objects");
	json_each_member(key, value, tool) {
		if (!is(key, "type") || json_is_null(value))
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

static int vet_tool_list(const struct vet *vet, const json_t *tools, bool are_references)
{
	if (!json_is_array(tools) && !is_unset(tools))
		return fail(vet->err, "tools must be a list of objects");
	json_each(tool, tools)
		if (vet_tool(vet, tool, are_references) < 0)
			return -1;
	return 0;
}

/* In OpenAI's configuration_update, it is an object of changes to the list. */
static int vet_tools(const struct vet *vet, const json_t *parent, const json_t *tools)
{
	if (!json_is_object(tools))
		return vet_tool_list(vet, tools,
				     member_is_exactly(parent, "type", "allowed_tools"));
	json_each_member(key, list, tools) {
		if (!is_word_of(key, "add replace remove"))
			return fail(vet->err, "tools must be a list of objects");
		if (vet_tool_list(vet, list, is(key, "remove")) < 0)
			return -1;
	}
	return 0;
}

/* These are known for tools in any place, so a new place for one is no way round. */
static bool is_hosted_type(const json_t *value)
{
	char buffer[LONGEST_NAME + 1];
	return name_in(value) &&
	       is_word_of(undated(buffer, name_in(value)),
			  "web_search web_search_preview web_fetch code_execution code_interpreter "
			  "mcp mcp_toolset file_search image_generation advisor");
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
static int add_model(const struct vet *vet, const json_t *value)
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

static int vet_fallbacks(const struct vet *vet, const json_t *fallbacks)
{
	bool names_each = json_is_array(fallbacks);
	json_each(entry, fallbacks) {
		if (json_is_string(entry) && add_model(vet, entry) < 0)
			return -1;
		names_each &= json_is_string(entry) || has_member(entry, "model", NULL);
	}
	return names_each || !vet->rules->limits_models
		       ? 0
		       : fail(vet->err, "fallbacks must name each model, so that it can be "
					"held to model.models");
}

static bool is_inline(const json_t *value)
{
	return json_is_null(value) ||
	       (json_is_string(value) && text_starts(json_string_value(value), "data:"));
}

static bool names_url(const char *key, const json_t *value)
{
	if (is(key, "source"))
		return has_member(value, "type", "url") || has_member(value, "url", NULL);
	if (!is_word_of(key, "image_url file_url video_url audio_url"))
		return false;
	json_each_member(inner, part, value)
		if (is(inner, "url") && !is_inline(part))
			return true;
	return !json_is_object(value) && !is_inline(value);
}

/* The provider keeps earlier replies, and those of this run are the caller's own. */
static int vet_reply_id(const struct vet *vet, const json_t *id)
{
	return name_in(id) && json_object_get(vet->rules->reply_ids, name_in(id))
		       ? 0
		       : require(vet, "stored_conversation");
}

/* An item of OpenAI's input that has an id and no type is a reference too. */
static bool is_item_reference(const struct vet *vet, const json_t *item, int depth)
{
	return has_member(item, "type", "item_reference") ||
	       (vet->inference->api == API_OPENAI && depth == ITEM_DEPTH &&
		!has_member(item, "type", NULL) && !has_member(item, "role", NULL));
}

/* The caller's own data, or the provider's earlier words, in which a key asks for nothing. */
static bool is_data(const struct vet *vet, const json_t *parent, const char *key, int depth)
{
	const char *type = json_get_text(parent, "type");
	if (is_word_of(key, "metadata client_metadata requestMetadata"))
		return true;
	/* Claude Code's description of its own permissions. */
	if (depth == 0)
		return text_equal(key, "safeguards");
	if (is_word_of(key, "properties $defs"))
		return true;
	if (depth < LEAST_DATA_DEPTH)
		return text_equal(key, "schema") && text_equal(type, "json_schema");
	if (vet->rules->provider->data_key && text_equal(key, vet->rules->provider->data_key))
		return true;
	if (text_equal(key, "input"))
		return vet->inference->api != API_OPENAI &&
		       (text_ends(type, "tool_use") || json_object_get(parent, "toolUseId"));
	if (text_equal(key, "file_id"))
		return text_ends(type, "code_execution_output");
	if (text_equal(key, "results"))
		return text_equal(type, "file_search_call");
	return is_word_of(key, "input_schema inputSchema output_schema input_examples parameters "
			       "schema arguments annotations env svg_usage");
}

static int vet_member(const struct vet *vet, const json_t *parent, const char *key,
		      const json_t *value, int depth)
{
	if (is_unset(value))
		return 0;
	cost_add_member(&vet->inference->cost, key, value, depth);
	if (is(key, "tools"))
		return vet_tools(vet, parent, value);
	if (is_word_of(key, "tool definition reference") && json_is_object(value))
		return vet_tool(vet, value, is(key, "reference"));
	if (is(key, "type") && is_hosted_type(value))
		return vet_tool(vet, parent, false);
	if (is(key, "model") && depth > 0)
		return add_model(vet, value);
	if (is(key, "fallbacks") || (is(key, "models") && depth == 0))
		return vet_fallbacks(vet, value);
	if (is(key, "previous_response_id") ||
	    (is(key, "previous_message_id") && has_member(parent, "type", NULL)) ||
	    (is(key, "id") && is_item_reference(vet, parent, depth)))
		return vet_reply_id(vet, value);
	array_each(member, granted_members)
		if (is(key, (*member)[0]))
			return require(vet, (*member)[1]);
	return names_url(key, value) ? require(vet, "url_sources") : 0;
}

/* The parser bounds the depth. */
static int vet_tree(const struct vet *vet, const json_t *tree, int depth)
{
	json_each(item, tree)
		if (vet_tree(vet, item, depth + 1) < 0)
			return -1;
	json_each_member(key, value, tree) {
		if (is_data(vet, tree, key, depth))
			continue;
		/* Go takes U+017F for an s, and U+212A for a k. */
		if (strstr(key, "\xc5\xbf") || strstr(key, "\xe2\x84\xaa"))
			return fail(vet->err, "a key could be read as another");
		for (const char *letter = key; depth == 0 && *letter; letter++)
			if (*letter & 0x80)
				return fail(vet->err, "a key at the top of the body is not ASCII");
		if (vet_member(vet, tree, key, value, depth) < 0 ||
		    vet_tree(vet, value, depth + 1) < 0)
			return -1;
	}
	return 0;
}

static int vet_top(const struct vet *vet, const char *key, const json_t *value)
{
	struct inference *inference = vet->inference;
	if (is(key, "model") && (!text_equal(key, "model") || !name_in(value)))
		return fail(vet->err, "the body's model cannot be read");
	if (is(key, "model") && !inference->model)
		inference->model = arena_strdup(vet->arena, name_in(value));
	if (is_unset(value) || inference->api != API_OPENAI)
		return 0;
	array_each(member, granted_extensions)
		if (is(key, (*member)[0]))
			return require(vet, (*member)[1]);
	if (is(key, "background"))
		return fail(vet->err, "a call in the background could not be counted");
	return is(key, "prompt") && json_is_object(value) ? require(vet, "stored_prompt") : 0;
}

/* Bedrock counts the tokens of a body that is wrapped in base64. */
static int vet_wrapped(const struct vet *vet, const json_t *body)
{
	auto_buf struct buf bytes = { 0 };
	const char *wrapped = json_get_text(
		json_object_get(json_object_get(body, "input"), "invokeModel"), "body");
	if (!*wrapped)
		return 0;
	base64_read(wrapped, &bytes);
	json_auto_t *inner = body_parse(slice_of(&bytes), vet->err);
	return inner ? vet_tree(vet, inner, 0) : -1;
}

int vet_body(struct arena *arena, const struct vetting *vetting, const json_t *body,
	     struct inference *inference, struct error *err)
{
	struct vet vet = { .arena = arena, .rules = vetting, .inference = inference, .err = err };
	if (!json_is_object(body))
		return fail(err, "the body must be one JSON object");
	if (inference->api == API_GEMINI)
		return vet_gemini(arena, vetting, body, inference, err);
	json_each_member(key, value, body)
		if (vet_top(&vet, key, value) < 0)
			return -1;
	if (inference->model && vet_model(&vet, inference->model) < 0)
		return -1;
	return vet_tree(&vet, body, 0) < 0 ? -1 : vet_wrapped(&vet, body);
}
