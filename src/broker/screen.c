/*
 * A provider can search, fetch and run code for its caller, which would lead round any allowlist.
 * Keys are compared in any case, since a gateway on the way may read them so.
 */
#include "base/text.h"
#include "broker/parsers.h"

enum {
	LONGEST_NAME = 256,
	LEAST_DATA_DEPTH = 2
};

struct screen {
	struct arena *arena;
	const struct screening *rules;
	struct error *err;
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

static int require(const struct screen *screen, const char *word)
{
	size_t index;
	json_t *granted;
	json_array_foreach(screen->rules->hosted_tools, index, granted)
		if (text_equal(json_string_value(granted), word))
			return 0;
	return fail(
		screen->err,
		"the body asks the provider to act itself (%s), which is a way out of the sandbox; "
		"model.hosted_tools can grant it",
		word);
}

static int screen_tool_type(const struct screen *screen, const json_t *value)
{
	static const char *const run_by_client[] = { "custom",      "function",
						     "namespace",   "bash",
						     "computer",    "computer_use_preview",
						     "text_editor", "memory",
						     "local_shell", "apply_patch" };
	static const char *const aliases[][2] = { { "mcp_toolset", "mcp" },
						  { "web_search_preview", "web_search" },
						  { "code_interpreter", "code_execution" },
						  { "shell", "code_execution" } };
	const char *type = json_is_string(value) ? json_string_value(value) : "";
	size_t len = strlen(type);
	if (json_is_null(value))
		return 0;
	if (len > LONGEST_NAME || len != json_string_length(value) ||
	    !text_only(type, ALPHANUMERIC "_-"))
		return fail(screen->err, "a tool's type cannot be read");
	while (len && strchr(DIGITS "_", type[len - 1]))
		len--;
	const char *word = arena_strndup(screen->arena, type, len);
	array_each(name, run_by_client)
		if (text_equal(word, *name))
			return 0;
	array_each(alias, aliases)
		word = text_equal(word, (*alias)[0]) ? (*alias)[1] : word;
	return require(screen, word);
}

static int screen_tool(const struct screen *screen, const json_t *tool)
{
	const char *key;
	json_t *value;
	if (!json_is_object(tool))
		return fail(screen->err, "tools must be a list of objects");
	json_object_foreach((json_t *)tool, key, value)
		if (is(key, "type") && screen_tool_type(screen, value) < 0)
			return -1;
	return 0;
}

static bool has_member(const json_t *object, const char *name, const char *text)
{
	const char *key;
	json_t *value;
	json_object_foreach((json_t *)object, key, value)
		if (is(key, name) &&
		    (text ? json_is_string(value) && is(json_string_value(value), text)
			  : !json_is_null(value)))
			return true;
	return false;
}

static bool is_inline(const json_t *value)
{
	return json_is_null(value) ||
	       (json_is_string(value) && text_starts(json_string_value(value), "data:"));
}

static bool names_url(const char *key, const json_t *value)
{
	const char *inner;
	json_t *part;
	if (is(key, "source"))
		return has_member(value, "type", "url") || has_member(value, "url", NULL);
	if (is(key, "s3Location"))
		return true;
	if (!is(key, "image_url") && !is(key, "file_url") && !is(key, "video_url") &&
	    !is(key, "audio_url"))
		return false;
	json_object_foreach((json_t *)value, inner, part)
		if (is(inner, "url") && !is_inline(part))
			return true;
	return !json_is_object(value) && !is_inline(value);
}

/* The caller's own data, in which any key means nothing to the provider. */
static bool is_data(const struct screen *screen, const json_t *parent, const char *key, int depth)
{
	const char *type = json_get_text(parent, "type");
	if (depth < LEAST_DATA_DEPTH)
		return depth > 0 && text_equal(key, "schema") && text_equal(type, "json_schema");
	if (text_equal(key, "json"))
		return screen->rules->provider == PROVIDER_BEDROCK;
	if (text_equal(key, "input"))
		return screen->rules->provider != PROVIDER_OPENAI &&
		       (text_ends(type, "tool_use") || json_object_get(parent, "toolUseId"));
	return text_equal(key, "input_schema") || text_equal(key, "inputSchema") ||
	       text_equal(key, "input_examples") || text_equal(key, "parameters") ||
	       text_equal(key, "schema");
}

static int screen_member(const struct screen *screen, const char *key, const json_t *value)
{
	size_t index;
	json_t *tool;
	if (is_unset(value))
		return 0;
	if (is(key, "tools") && !json_is_array(value))
		return fail(screen->err, "tools must be a list of objects");
	json_array_foreach(is(key, "tools") ? value : NULL, index, tool)
		if (screen_tool(screen, tool) < 0)
			return -1;
	if (is(key, "tool") && has_member(value, "name", NULL) &&
	    !has_member(value, "type", "tool_reference"))
		return screen_tool(screen, value);
	const char *word = is(key, "mcp_servers") || is(key, "server_url") ? "mcp"
			   : is(key, "container")                          ? "code_execution"
			   : is(key, "web_search_options")                 ? "web_search"
			   : is(key, "systemTool")                         ? "system_tool"
			   : names_url(key, value)                         ? "url_sources"
									   : NULL;
	return word ? require(screen, word) : 0;
}

/* The parser bounds the depth. */
static int screen_tree(const struct screen *screen, const json_t *tree, int depth)
{
	const char *key;
	size_t index;
	json_t *value;
	json_array_foreach(tree, index, value)
		if (screen_tree(screen, value, depth + 1) < 0)
			return -1;
	json_object_foreach((json_t *)tree, key, value) {
		/* Claude Code's description of its own permissions. */
		if ((depth == 0 && text_equal(key, "safeguards")) ||
		    is_data(screen, tree, key, depth))
			continue;
		for (const char *letter = key; depth == 0 && *letter; letter++)
			if (*letter & 0x80)
				return fail(screen->err,
					    "a key at the top of the body is not ASCII");
		if (screen_member(screen, key, value) < 0 ||
		    screen_tree(screen, value, depth + 1) < 0)
			return -1;
	}
	return 0;
}

static int screen_top(const struct screen *screen, const char *key, const json_t *value,
		      struct inference *inference)
{
	bool is_openai = screen->rules->provider == PROVIDER_OPENAI;
	const char *text = json_is_string(value) ? json_string_value(value) : "";
	if (is(key, "model") &&
	    (!text_equal(key, "model") || !*text || strlen(text) != json_string_length(value) ||
	     strlen(text) > LONGEST_NAME))
		return fail(screen->err, "the body's model cannot be read");
	if (is(key, "model") && !inference->model)
		inference->model = arena_strdup(screen->arena, text);
	if (is_unset(value))
		return 0;
	if (is(key, "fallbacks") && screen->rules->limits_models)
		return fail(screen->err,
			    "fallbacks could choose a model that is not in model.models");
	if (is_openai && is(key, "background"))
		return fail(screen->err, "a call in the background could not be counted");
	if (is_openai && is(key, "prompt"))
		return require(screen, "stored_prompt");
	return is_openai && is(key, "model") && strcasestr(text, "search")
		       ? require(screen, "web_search")
		       : 0;
}

/* Bedrock counts the tokens of a body that is wrapped in base64. */
static int screen_wrapped(const struct screen *screen, const json_t *body)
{
	auto_buf struct buf bytes = { 0 };
	const char *wrapped = json_get_text(
		json_object_get(json_object_get(body, "input"), "invokeModel"), "body");
	if (!*wrapped)
		return 0;
	base64_read(wrapped, &bytes);
	json_auto_t *inner = body_parse(slice_of(&bytes), screen->err);
	return inner ? screen_tree(screen, inner, 0) : -1;
}

int screen_body(struct arena *arena, const struct screening *screening, const json_t *body,
		struct inference *inference, struct error *err)
{
	struct screen screen = { arena, screening, err };
	const char *key;
	json_t *value;
	if (!json_is_object(body))
		return fail(err, "the body must be one JSON object");
	json_object_foreach((json_t *)body, key, value)
		if (screen_top(&screen, key, value, inference) < 0)
			return -1;
	return screen_tree(&screen, body, 0) < 0 ? -1 : screen_wrapped(&screen, body);
}
