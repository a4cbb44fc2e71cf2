/* A model's turns, tokens and cost, as a result has them. */
#include <stdio.h>

#include "record/result.h"

static struct short_text key_of(int kind)
{
	struct short_text key;
	snprintf(key.text, sizeof key.text, "%s_tokens", token_kind_names[kind]);
	return key;
}

uint64_t usage_tokens(const struct usage *usage)
{
	uint64_t sum = 0;
	for (int kind = 0; kind < TOKEN_KINDS; kind++)
		sum += usage->tokens[kind];
	return sum;
}

json_t *usage_to_json(const struct usage *usage)
{
	json_t *object = json_pack("{sIsI}", "turns", (json_int_t)usage->turns, "tokens",
				   (json_int_t)usage_tokens(usage));
	for (int kind = 0; kind < TOKEN_KINDS; kind++)
		json_put(object, key_of(kind).text, json_integer((json_int_t)usage->tokens[kind]));
	json_put(object, "cost", usage->is_unpriced ? json_null() : amount_to_json(usage->cost));
	if (usage->is_unpriced && usage->cost)
		json_put(object, "known_cost", amount_to_json(usage->cost));
	return object;
}

/* Tokens whose kind is not stated count as input. */
void usage_add_json(struct usage *sum, const json_t *usage)
{
	uint64_t rest = (uint64_t)json_get_int(usage, "tokens");
	const json_t *cost = json_object_get(usage, "cost");
	sum->is_unpriced |= rest && !json_is_number(cost);
	sum->turns += (uint64_t)json_get_int(usage, "turns");
	sum->cost += amount_from_json(json_is_number(cost) ? cost
							   : json_object_get(usage, "known_cost"));
	for (int kind = TOKENS_INPUT + 1; kind < TOKEN_KINDS; kind++) {
		uint64_t tokens = MIN((uint64_t)json_get_int(usage, key_of(kind).text), rest);
		sum->tokens[kind] += tokens;
		rest -= tokens;
	}
	sum->tokens[TOKENS_INPUT] += rest;
}

void usage_add_call(struct usage *sum, const json_t *call)
{
	json_auto_t *usage = json_copy((json_t *)call);
	uint64_t tokens = (uint64_t)json_get_int(call, "input_tokens") +
			  (uint64_t)json_get_int(call, "output_tokens");
	json_put(usage, "tokens", json_integer((json_int_t)tokens));
	json_put(usage, "turns", json_integer(tokens > 0));
	usage_add_json(sum, usage);
}

struct usage usage_in(const json_t *ending)
{
	struct usage usage = { 0 };
	usage_add_json(&usage, json_object_get(ending, "usage"));
	usage_add_json(&usage, json_object_get(json_object_get(ending, "monitor"), "usage"));
	return usage;
}

void usage_add(struct usage *sum, const struct usage *usage)
{
	sum->turns += usage->turns;
	sum->cost += usage->cost;
	sum->is_unpriced |= usage->is_unpriced;
	for (int kind = 0; kind < TOKEN_KINDS; kind++)
		sum->tokens[kind] += usage->tokens[kind];
}

struct short_text usage_format_cost(const struct usage *usage)
{
	struct short_text text = { "unknown" };
	double cost = (double)usage->cost / 1e9;
	if (usage->cost || !usage->is_unpriced)
		snprintf(text.text, sizeof text.text, "%.*f%s", cost && cost < 1 ? 4 : 2, cost,
			 usage->is_unpriced ? " or more" : "");
	return text;
}
