/* The most tokens that a call can cost, which is set aside from a budget while it is under way. */
#include "base/text.h"
#include "programs/broker/parsers.h"

enum {
	PROVIDERS_PROMPT = 1024, /* what it puts round the messages */
	IMAGE_OR_TOOL = 8192,    /* a picture, or the text of a tool that the provider defines */
	LONGEST_OUTPUT = 128000,
	LARGEST_CONTEXT = 1000000,
	MOST_SAMPLES = 10000,
	LARGEST_COUNT = 1000000000
};

static void raise_to(uint64_t *count, const json_t *value)
{
	double stated = json_number_value(value);
	/* Some servers take -1 for no limit. */
	uint64_t whole = stated < 1               ? LONGEST_OUTPUT
			 : stated < LARGEST_COUNT ? (uint64_t)stated
						  : LARGEST_COUNT;
	*count = MAX(whole, *count);
}

void cost_add_tool(struct cost *cost, const char *type)
{
	if (!is_word_of(type, "custom function namespace tool_reference tool_definition"))
		cost->unseen_input += IMAGE_OR_TOOL;
}

void cost_add_member(struct cost *cost, const char *key, const json_t *value, int depth)
{
	const char *type = strcasecmp(key, "type") == 0 ? json_string_value(value) : NULL;
	if (is_word_of(key, "max_tokens max_output_tokens max_completion_tokens maxTokens "
			    "maxTokenCount max_new_tokens max_gen_len") &&
	    depth <= 1)
		raise_to(&cost->output, value);
	else if (is_word_of(key, "n best_of") && depth == 0)
		raise_to(&cost->samples, value);
	/* A list of numbers is one prompt, in tokens. */
	else if (is_word_of(key, "prompt") && depth == 0 &&
		 !json_is_number(json_array_get(value, 0)))
		cost->prompts += json_array_size(value);
	else if (is_word_of(key, "source image_url"))
		cost->unseen_input += IMAGE_OR_TOOL;
	cost->is_open_ended |=
		is_word_of(key,
			   "previous_response_id previous_message_id resumption fallbacks "
			   "compaction compact_threshold multi_agent document file_data video") ||
		(type &&
		 (is_word_of(type, "document item_reference") || text_starts(type, "compact_")));
}

uint64_t cost_output_bound(const struct inference *inference)
{
	const struct cost *cost = &inference->cost;
	uint64_t output = inference->has_no_output ? 0
			  : cost->output           ? cost->output
						   : LONGEST_OUTPUT;
	uint64_t samples =
		(cost->samples ? cost->samples : 1) * (cost->prompts ? cost->prompts : 1);
	return MIN(samples, MOST_SAMPLES) * output;
}

/* No token is shorter than a byte. */
uint64_t cost_bound(const struct inference *inference, size_t body_len)
{
	const struct cost *cost = &inference->cost;
	return body_len + PROVIDERS_PROMPT + cost->unseen_input + cost_output_bound(inference) +
	       (cost->is_open_ended ? LARGEST_CONTEXT : 0);
}
