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

static void raise_to(uint64_t *count, const struct value *value)
{
	double stated = value_number(value);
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

static bool is_of_unknown_size(const char *type)
{
	return is_word(type, "document") || is_word(type, "item_reference") ||
	       text_starts(type, "compact_");
}

void cost_add_member(struct cost *cost, enum key_cost kind, const struct value *value, int depth)
{
	if (kind == COST_OUTPUT && depth <= 1)
		raise_to(&cost->output, value);
	else if (kind == COST_SAMPLES && depth == 0)
		raise_to(&cost->samples, value);
	/* A list of numbers is one prompt, in tokens. */
	else if (kind == COST_PROMPTS && depth == 0 &&
		 !value_is(value_item(value, 0), VALUE_NUMBER))
		cost->prompts += value_item_count(value);
	else if (kind == COST_IMAGE)
		cost->unseen_input += IMAGE_OR_TOOL;
	cost->is_open_ended |= kind == COST_OPEN_ENDED ||
			       (kind == COST_BY_TYPE && is_of_unknown_size(value_text(value)));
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
