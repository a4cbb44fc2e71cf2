/* Reading and showing commands.rules. */
#include "base/text.h"
#include "policy/keys.h"

int read_decision(const struct node *map, struct stated_verdict *decision, struct error *err)
{
	static const struct key choices = { .choices = verdict_names };
	const struct node *node = node_get(map, "decision");
	int verdict = VERDICT_ALLOW;
	if (node && type_choice.read(NULL, &choices, node, &verdict, err) < 0)
		return blame_field(node, "decision", err);
	*decision = (struct stated_verdict){ node != NULL, (enum verdict)verdict };
	return 0;
}

static int read_argv(struct arena *arena, const struct node *rule, string_list *words,
		     struct error *err)
{
	const struct node *argv = node_get(rule, "argv");
	if (!argv)
		return fail_at(rule, err,
			       "a rule needs argv, as in {argv: [git, push], decision: ask}");
	if (argv->kind != NODE_LIST || !argv->items.len || argv->items.len > MAX_RULE_WORDS)
		return fail_at(argv, err,
			       "argv: expected a list of 1 to %d words, like [git, push]",
			       MAX_RULE_WORDS);
	vec_each(item, &argv->items) {
		if (expect_text(*item, err) < 0)
			return blame_field(*item, "argv", err);
		if (text_equal((*item)->text, "*") || text_equal((*item)->text, "**"))
			return fail_at(*item, err,
				       "argv has no wildcards; leave it out, since a rule "
				       "covers whatever follows its words");
		vec_push(arena, words, (*item)->text);
	}
	const char *program = argv->items.at[0]->text;
	if (!*program || text_ends(program, "/") || strchr(program, '*') || program[0] == '~' ||
	    (strchr(program, ' ') && !strchr("./", program[0])))
		return fail_at(
			argv->items.at[0], err,
			"argv: '%s' is not a program's name or its path inside; give each word "
			"by itself, like [git, push]",
			program);
	return 0;
}

/* {arg: N} */
static int read_place(const struct node *node, const char *name, size_t *place, struct error *err)
{
	const struct node *arg = node_get(node, "arg");
	uint64_t number;
	if (!arg || node->pairs.len != 1 || arg->kind != NODE_TEXT ||
	    parse_count(arg->text, &number, err) < 0 || number > MAX_RULE_WORDS)
		return fail_at(node, err,
			       "%s: expected {arg: N}, where N counts the words after the "
			       "program, from 1 to %d",
			       name, MAX_RULE_WORDS);
	*place = number;
	return 0;
}

static int read_use(const struct node *node, struct command_rule *rule, struct error *err)
{
	const struct node *capability = node_get(node, "capability");
	const struct node *amount = node_get(node, "amount"), *target = node_get(node, "target");
	if (!capability && (amount || target))
		return fail_at(amount ? amount : target, err,
			       "%s has no use without a capability; add one to the rule",
			       amount ? "amount" : "target");
	if (capability && expect_text(capability, err) < 0)
		return blame_field(capability, "capability", err);
	rule->capability = capability ? capability->text : NULL;
	if (target && target->kind == NODE_TEXT)
		rule->target = target->text;
	else if (target && read_place(target, "target", &rule->target_arg, err) < 0)
		return -1;
	return amount ? read_place(amount, "amount", &rule->amount_arg, err) : 0;
}

READER(read_rule)
{
	static const char *const fields[] = { "argv",   "capability", "amount",
					      "target", "decision",   NULL };
	command_rule_list *rules = field;
	struct command_rule rule = { 0 };
	if (rules->len == MAX_RULES)
		return fail_at(node, err, "commands.rules may have at most %d rules", MAX_RULES);
	if (node->kind != NODE_MAP)
		return fail_at(node, err,
			       "commands.rules: expected a mapping like {argv: [git, push], "
			       "decision: ask}, found %s",
			       node_kind_name(node));
	if (read_nested_grant(node, fields, &rule.grant, err) < 0 ||
	    read_argv(arena, node, &rule.argv, err) < 0 ||
	    read_decision(node, &rule.decision, err) < 0 || read_use(node, &rule, err) < 0)
		return -1;
	if (!rule.decision.stated && !rule.capability)
		return fail_at(node, err, "a rule needs a decision or a capability");
	if (rule.grant.until && rule.decision.verdict == VERDICT_DENY)
		return fail_at(node_get(node, "until"), err,
			       "a rule that denies grants nothing, so it takes no until");
	vec_push(arena, rules, rule);
	return 0;
}

static json_t *show_rules(const struct key *key, const void *field)
{
	json_t *array = json_array();
	vec_each(rule, (const command_rule_list *)field) {
		json_t *object =
			json_pack("{so}", "argv", json_texts(rule->argv.at, rule->argv.len));
		if (rule->capability)
			json_put(object, "capability", json_text(rule->capability));
		if (rule->amount_arg)
			json_put(object, "amount", json_pack("{si}", "arg", (int)rule->amount_arg));
		if (rule->target_arg)
			json_put(object, "target", json_pack("{si}", "arg", (int)rule->target_arg));
		if (rule->target)
			json_put(object, "target", json_text(rule->target));
		if (rule->decision.stated)
			json_put(object, "decision",
				 json_text(verdict_names[rule->decision.verdict]));
		show_grant(object, &rule->grant);
		json_push(array, object);
	}
	return array;
}

#define PLACE_SCHEMA \
	"\"required\":[\"arg\"],\"additionalProperties\":false," \
	"\"properties\":{\"arg\":{\"type\":\"integer\",\"minimum\":1}}"

const struct key_type type_rules = {
	"list of rules",
	read_rule,
	show_rules,
	"{\"type\":\"object\",\"required\":[\"argv\"],\"additionalProperties\":false,"
	"\"properties\":{\"argv\":{\"type\":\"array\",\"minItems\":1,"
	"\"items\":{\"type\":[\"string\",\"number\",\"boolean\"]}},"
	"\"capability\":{\"type\":\"string\"},\"amount\":{\"type\":\"object\"," PLACE_SCHEMA "},"
	"\"target\":{\"type\":[\"string\",\"object\"]," PLACE_SCHEMA "}," DECISION_SCHEMA
	"," GRANT_SCHEMA "}}",
	.is_list = true,
	.blames_itself = true,
};
