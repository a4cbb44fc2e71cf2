/*
 * The keys that mean something in a body, in any case. A conversation has tens of thousands of
 * members, so each key is looked up once and not compared with every name.
 */
#include "base/text.h"
#include "programs/broker/parsers.h"

enum {
	SLOTS = 256
};

static const struct key_rule rules[] = {
	{ "tools", .check = CHECK_TOOLS },
	{ "tool", .check = CHECK_TOOL },
	{ "definition", .check = CHECK_TOOL },
	{ "reference", .check = CHECK_TOOL_REFERENCE },
	{ "type", .check = CHECK_TYPE, .cost = COST_BY_TYPE },
	{ "model", .check = CHECK_MODEL },
	{ "models", .check = CHECK_MODELS },
	{ "fallbacks", .check = CHECK_FALLBACKS, .cost = COST_OPEN_ENDED },
	{ "previous_response_id", .check = CHECK_REPLY_ID, .cost = COST_OPEN_ENDED },
	{ "previous_message_id", .check = CHECK_MESSAGE_ID, .cost = COST_OPEN_ENDED },
	{ "id", .check = CHECK_ITEM_ID },
	{ "source", .check = CHECK_SOURCE, .cost = COST_IMAGE },
	{ "image_url", .check = CHECK_URL, .cost = COST_IMAGE },
	{ "file_url", .check = CHECK_URL },
	{ "video_url", .check = CHECK_URL },
	{ "audio_url", .check = CHECK_URL },

	{ "mcp_servers", .word = "mcp" },
	{ "server_url", .word = "mcp" },
	{ "container", .word = "code_execution" },
	{ "web_search_options", .word = "web_search" },
	{ "systemTool", .word = "system_tool" },
	{ "s3Location", .word = "url_sources" },
	{ "promptVariables", .word = "stored_prompt" },
	{ "file_id", .word = "stored_files", .data = DATA_IN_CODE_OUTPUT },
	{ "file_ids", .word = "stored_files" },
	{ "skill_id", .word = "stored_files" },
	{ "conversation", .word = "stored_conversation" },
	{ "user_profile_id", .word = "user_profile" },
	{ "projectIdentifier", .word = "project" },
	{ "workspace_id", .word = "project" },

	{ "metadata", .data = DATA_ANYWHERE },
	{ "client_metadata", .data = DATA_ANYWHERE },
	{ "requestMetadata", .data = DATA_ANYWHERE },
	{ "safeguards", .data = DATA_AT_TOP }, /* Claude Code's description of its permissions */
	{ "properties", .data = DATA_BELOW_TOP },
	{ "$defs", .data = DATA_BELOW_TOP },
	{ "schema", .data = DATA_SCHEMA },
	{ "input", .data = DATA_IN_TOOL_USE },
	{ "results", .data = DATA_IN_FILE_SEARCH },
	{ "input_schema", .data = DATA_DEEP },
	{ "inputSchema", .data = DATA_DEEP },
	{ "output_schema", .data = DATA_DEEP },
	{ "input_examples", .data = DATA_DEEP },
	{ "parameters", .data = DATA_DEEP },
	{ "arguments", .data = DATA_DEEP },
	{ "annotations", .data = DATA_DEEP },
	{ "env", .data = DATA_DEEP },
	{ "svg_usage", .data = DATA_DEEP },

	{ "max_tokens", .cost = COST_OUTPUT },
	{ "max_output_tokens", .cost = COST_OUTPUT },
	{ "max_completion_tokens", .cost = COST_OUTPUT },
	{ "maxTokens", .cost = COST_OUTPUT },
	{ "maxTokenCount", .cost = COST_OUTPUT },
	{ "max_new_tokens", .cost = COST_OUTPUT },
	{ "max_gen_len", .cost = COST_OUTPUT },
	{ "n", .cost = COST_SAMPLES },
	{ "best_of", .cost = COST_SAMPLES },
	{ "prompt", .cost = COST_PROMPTS },
	{ "resumption", .cost = COST_OPEN_ENDED },
	{ "compaction", .cost = COST_OPEN_ENDED },
	{ "compact_threshold", .cost = COST_OPEN_ENDED },
	{ "multi_agent", .cost = COST_OPEN_ENDED },
	{ "document", .cost = COST_OPEN_ENDED },
	{ "file_data", .cost = COST_OPEN_ENDED },
	{ "video", .cost = COST_OPEN_ENDED },
};
_Static_assert(ARRAY_LEN(rules) < SLOTS / 2, "a search must soon meet an empty slot");

/* The same in any case. */
static size_t first_slot(const char *key, size_t len)
{
	size_t first = (uint8_t)key[0] | 0x20U, last = (uint8_t)key[len - 1] | 0x20U;
	return (first * 31 + last * 7 + len * 11) % SLOTS;
}

const struct key_rule *key_rule_of(const struct value *member)
{
	static const struct key_rule none = { "" }, *slots[SLOTS];
	static bool is_filled;
	for (size_t i = 0; !is_filled && i < ARRAY_LEN(rules); i++) {
		size_t slot = first_slot(rules[i].name, strlen(rules[i].name));
		while (slots[slot])
			slot = (slot + 1) % SLOTS;
		slots[slot] = &rules[i];
	}
	is_filled = true;
	if (!member->key_len)
		return &none;
	for (size_t slot = first_slot(member->key, member->key_len); slots[slot];
	     slot = (slot + 1) % SLOTS)
		if (is_word(member->key, slots[slot]->name))
			return slots[slot];
	return &none;
}
