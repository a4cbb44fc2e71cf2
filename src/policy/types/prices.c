/* Money: model.prices and limits.cost. */
#include <fnmatch.h>

#include "base/decimal.h"
#include "base/text.h"
#include "policy/keys.h"

#define BILLION 1000000000ULL
#define MILLION 1000000ULL
/* So that no sum of calls under way can overflow. */
#define LARGEST_AMOUNT 1000000000000000ULL
enum {
	MOST_PRICES = 1024
};

const char *const token_kind_names[] = { "input", "cache_read", "cache_write", "output", NULL };

static int parse_amount_or_zero(const char *text, uint64_t *amount, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct decimal value;
	if (decimal_parse(plain_number(&arena, text), &value, err) < 0)
		return -1;
	*amount = (uint64_t)value.billionths;
	return value.billionths > LARGEST_AMOUNT ? fail(err, "it must be at most %llu", MILLION)
						 : 0;
}

int parse_amount(const char *text, uint64_t *amount, struct error *err)
{
	if (parse_amount_or_zero(text, amount, err) < 0)
		return -1;
	return *amount ? 0 : fail(err, "it must be more than 0");
}

struct short_text format_amount(uint64_t amount)
{
	return decimal_format((struct decimal){ amount });
}

json_t *amount_to_json(uint64_t amount)
{
	return json_real((double)amount / BILLION);
}

uint64_t amount_from_json(const json_t *number)
{
	double amount = json_number_value(number) * BILLION;
	return amount <= 0               ? 0
	       : amount < LARGEST_AMOUNT ? ((uint64_t)(2 * amount) + 1) / 2
					 : LARGEST_AMOUNT;
}

const struct price *price_of(const price_list *prices, const char *model)
{
	vec_each(price, prices)
		if (fnmatch(price->pattern, model, 0) == 0)
			return price;
	return NULL;
}

uint64_t price_apply(const struct price *price, const uint64_t tokens[TOKEN_KINDS])
{
	unsigned __int128 sum = MILLION - 1;
	for (int kind = 0; kind < TOKEN_KINDS; kind++)
		sum += (unsigned __int128)tokens[kind] * price->of[kind];
	return (uint64_t)MIN(sum / MILLION, LARGEST_AMOUNT);
}

int check_priced(const struct policy *policy, const char *limit, struct error *err)
{
	const char *const named[] = { policy->agent.model, policy->agent.monitor.model };
	for (size_t i = 0; i < model_count(policy); i++)
		if (!model_at(policy, i)->prices.len)
			return fail(err,
				    "%s needs the prices of %s's models; add %s, as in "
				    "{\"MODEL-*\": {input: 3, output: 15}}",
				    limit, provider_names[model_at(policy, i)->provider],
				    i ? "`prices` in model.others" : "model.prices");
	array_each(model, named)
		if (*model && !price_of(&policy->model.prices, *model))
			return fail(err, "%s needs a price for the model '%s' in model.prices",
				    limit, *model);
	return 0;
}

static int read_price(const struct node *node, struct price *price, struct error *err)
{
	struct grant grant;
	if (node->kind != NODE_MAP)
		return fail_at(node, err,
			       "model.prices: expected a mapping like {input: 3, output: 15}");
	if (read_grant(node, token_kind_names, &grant, err) < 0)
		return -1;
	if (grant.until || grant.reason)
		return fail_at(node, err, "model.prices: a price takes no until and no reason");
	for (int kind = 0; kind < TOKEN_KINDS; kind++) {
		const struct node *value = node_get(node, token_kind_names[kind]);
		price->of[kind] = price->of[TOKENS_INPUT];
		if (!value && (kind == TOKENS_INPUT || kind == TOKENS_OUTPUT))
			return fail_at(node, err, "model.prices: '%s' needs a price for `%s`",
				       price->pattern, token_kind_names[kind]);
		if (value && (expect_text(value, err) < 0 ||
			      parse_amount_or_zero(value->text, &price->of[kind], err) < 0))
			return blame_field(value, "model.prices", err);
	}
	return 0;
}

READER(read_prices)
{
	if (node->kind != NODE_MAP || node->pairs.len > MOST_PRICES)
		return fail_at(node, err,
			       "model.prices: expected at most %d patterns, each with its prices, "
			       "like {\"MODEL-*\": {input: 3, output: 15}}",
			       MOST_PRICES);
	vec_each(pair, &node->pairs) {
		struct price price = { pair->key->text };
		if (read_price(pair->value, &price, err) < 0)
			return -1;
		vec_push(arena, (price_list *)field, price);
	}
	return 0;
}

/* As text where a JSON number would be printed with fewer digits. */
static json_t *show_amount(uint64_t amount)
{
	return amount < 1000 * BILLION ? amount_to_json(amount)
				       : json_text(format_amount(amount).text);
}

static json_t *show_prices(const struct key *key, const void *field)
{
	const price_list *prices = field;
	json_t *all = prices->len ? json_object() : NULL;
	vec_each(price, prices) {
		json_t *kinds = json_object();
		for (int kind = 0; kind < TOKEN_KINDS; kind++)
			json_put(kinds, token_kind_names[kind], show_amount(price->of[kind]));
		json_put(all, price->pattern, kinds);
	}
	return all;
}

READER(read_cost)
{
	struct limit *limit = field;
	limit->stated = true;
	return expect_text(node, err) < 0 ? -1 : parse_amount(node->text, &limit->value, err);
}

static json_t *show_cost(const struct key *key, const void *field)
{
	uint64_t amount = ((const struct limit *)field)->value;
	return amount ? show_amount(amount) : NULL;
}

#define AMOUNT_SCHEMA "{\"type\":[\"number\",\"string\"],\"minimum\":0}"

const struct key_type type_cost = { "amount", read_cost, show_cost, .schema = AMOUNT_SCHEMA };
const struct key_type type_prices = {
	"mapping", read_prices, show_prices,
	"{\"type\":[\"object\",\"null\"],\"additionalProperties\":{\"type\":\"object\","
	"\"required\":[\"input\",\"output\"],\"additionalProperties\":false,"
	"\"properties\":{\"input\":" AMOUNT_SCHEMA ",\"cache_read\":" AMOUNT_SCHEMA
	",\"cache_write\":" AMOUNT_SCHEMA ",\"output\":" AMOUNT_SCHEMA "}}}",
	.blames_itself = true
};
