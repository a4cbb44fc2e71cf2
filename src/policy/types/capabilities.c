/* Reading, checking and showing `capabilities`. */
#include "base/text.h"
#include "policy/keys.h"

static const char *const builtin_names[] = {
	CAPABILITY_DESTRUCTIVE, CAPABILITY_EXTERNAL_WRITE, CAPABILITY_SENSITIVE_READ,
	CAPABILITY_PRODUCTION,  CAPABILITY_OPAQUE,         CAPABILITY_UNKNOWN_HOST,
};

static int read_ceiling(const struct node *map, const char *name, struct ceiling *ceiling,
			struct error *err)
{
	const struct node *node = node_get(map, name);
	auto_arena struct arena arena = { 0 };
	ceiling->stated = node != NULL;
	if (node && (expect_text(node, err) < 0 ||
		     decimal_parse(plain_number(&arena, node->text), &ceiling->value, err) < 0))
		return blame_field(node, name, err);
	if (node && !ceiling->value.billionths)
		return fail_at(node, err, "%s is zero; to allow nothing, write decision: deny",
			       name);
	return 0;
}

static int read_targets(struct arena *arena, struct node *node, struct capability *capability,
			struct error *err)
{
	if (node->kind == NODE_TEXT && expect_one_word(node, err) < 0)
		return blame_field(node, "targets", err);
	if (node->kind == NODE_TEXT)
		node = node_list_of_one(arena, node);
	if (node->kind != NODE_LIST || node->items.len > MAX_TARGETS)
		return fail_at(node, err, "targets: expected a list like [origin], of at most %d",
			       MAX_TARGETS);
	capability->has_targets = true;
	vec_each(item, &node->items) {
		if ((*item)->kind != NODE_TEXT || !*(*item)->text)
			return fail_at(*item, err, "targets: expected a name, a path or a pattern");
		vec_push(arena, &capability->targets, (*item)->text);
	}
	return 0;
}

static int read_capability(struct arena *arena, const struct node *node,
			   struct capability *capability, struct error *err)
{
	static const char *const fields[] = { "decision",  "max_each", "max_total",
					      "max_count", "targets",  NULL };
	const struct node *count = node_get(node, "max_count");
	struct node *targets = node_get(node, "targets");
	if (node->kind != NODE_MAP)
		return fail_at(node, err,
			       "capabilities.%s: expected a mapping like {decision: ask}, found %s",
			       capability->name, node_kind_name(node));
	if (read_nested_grant(node, fields, &capability->grant, err) < 0 ||
	    read_decision(node, &capability->decision, err) < 0 ||
	    read_ceiling(node, "max_each", &capability->max_each, err) < 0 ||
	    read_ceiling(node, "max_total", &capability->max_total, err) < 0 ||
	    (targets && read_targets(arena, targets, capability, err) < 0))
		return -1;
	if (count && (expect_text(count, err) < 0 || parse_count(plain_number(arena, count->text),
								 &capability->max_count, err) < 0))
		return blame_field(count, "max_count", err);
	if (text_equal(capability->name, CAPABILITY_UNKNOWN_HOST) && capability->decision.stated &&
	    capability->decision.verdict == VERDICT_ALLOW)
		return fail_at(
			node_get(node, "decision"), err,
			"unknown-host can only ask or deny; list the hosts in network.allow");
	return 0;
}

READER(read_capabilities)
{
	if (node->kind != NODE_MAP || node->pairs.len > MAX_CAPABILITIES)
		return fail_at(node, err,
			       "capabilities: expected a mapping like {destructive: {decision: "
			       "deny}}, of at most %d",
			       MAX_CAPABILITIES);
	vec_each(pair, &node->pairs) {
		struct capability capability = { .name = pair->key->text, .key = pair->key };
		/* A dot would keep --set from reaching its keys. */
		if (!is_plain_name(capability.name) || strchr(capability.name, '.') ||
		    text_equal(capability.name, CAPABILITY_COMMAND))
			return fail_at(pair->key, err,
				       "capabilities: '%s' cannot be a name; use up to 64 letters, "
				       "digits, "
				       "dashes or underscores, and not 'command'",
				       capability.name);
		if (read_capability(arena, pair->value, &capability, err) < 0)
			return -1;
		vec_push(arena, (capability_list *)field, capability);
	}
	return 0;
}

static json_t *show_capabilities(const struct key *key, const void *field)
{
	json_t *all = json_object();
	vec_each(capability, (const capability_list *)field) {
		json_t *object = json_object();
		if (capability->decision.stated)
			json_put(object, "decision",
				 json_text(verdict_names[capability->decision.verdict]));
		/* As text, since a reader of JSON would round a number. */
		if (capability->max_each.stated)
			json_put(object, "max_each",
				 json_text(decimal_format(capability->max_each.value).text));
		if (capability->max_total.stated)
			json_put(object, "max_total",
				 json_text(decimal_format(capability->max_total.value).text));
		if (capability->max_count)
			json_put(object, "max_count",
				 json_integer((json_int_t)capability->max_count));
		if (capability->has_targets)
			json_put(object, "targets",
				 json_texts(capability->targets.at, capability->targets.len));
		show_grant(object, &capability->grant);
		json_put(all, capability->name, object);
	}
	return all;
}

#define AMOUNT_SCHEMA \
	"{\"type\":[\"number\",\"string\"],\"exclusiveMinimum\":0,\"pattern\":\"^[0-9]+([.][0-9]+" \
	")?$\"}"

const struct key_type type_capabilities = {
	"mapping",
	read_capabilities,
	show_capabilities,
	"{\"type\":[\"object\",\"null\"],\"additionalProperties\":{\"type\":\"object\","
	"\"additionalProperties\":false,\"properties\":{" DECISION_SCHEMA
	",\"max_each\":" AMOUNT_SCHEMA ",\"max_total\":" AMOUNT_SCHEMA
	",\"max_count\":{\"type\":\"integer\",\"minimum\":1},"
	"\"targets\":{\"type\":\"array\",\"items\":{\"type\":[\"string\",\"number\"]}}"
	"," GRANT_SCHEMA "}}}",
	.blames_itself = true,
};

static bool is_builtin(const char *name, struct spelling *spelling)
{
	array_each(builtin, builtin_names) {
		if (text_equal(*builtin, name))
			return true;
		spelling_consider(spelling, *builtin);
	}
	return false;
}

static int suggest(const struct spelling *spelling, const char *remedy, struct error *err)
{
	if (spelling->nearest)
		error_append(err, "did you mean '%s'?", spelling->nearest);
	else
		error_append(err, "%s", remedy);
	return -1;
}

static int check_is_declared(const struct policy *policy, const struct node *node,
			     struct error *err)
{
	struct spelling spelling = { .word = node->text };
	if (text_equal(node->text, CAPABILITY_UNKNOWN_HOST))
		return fail_at(node, err,
			       "unknown-host is for connections, so no rule can name it");
	if (is_builtin(node->text, &spelling) || capability_named(policy, node->text))
		return 0;
	vec_each(capability, &policy->capabilities)
		spelling_consider(&spelling, capability->name);
	(void)fail_at(node, err,
		      "the capability '%s' is neither built in nor listed under capabilities",
		      node->text);
	return suggest(&spelling, "add it there, with a decision", err);
}

typedef VEC(const struct node *) node_list;

static int check_is_used(const node_list *uses, const struct capability *capability,
			 struct error *err)
{
	struct spelling spelling = { .word = capability->name };
	if (is_builtin(capability->name, &spelling))
		return 0;
	vec_each(use, uses) {
		if (text_equal((*use)->text, capability->name))
			return 0;
		spelling_consider(&spelling, (*use)->text);
	}
	(void)fail_at(
		capability->key, err,
		"the capability '%s' is not built in and no rule names it, so it would do nothing",
		capability->name);
	return suggest(&spelling, "name it in commands.rules or a service's rules, or remove it",
		       err);
}

int check_capability_names(const struct policy *policy, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	node_list uses = { 0 };
	vec_each(rule, &policy->commands.rules)
		if (rule->capability)
			vec_push(&arena, &uses, node_get(rule->grant.source, "capability"));
	vec_each(service, &policy->services)
		vec_each(rule, &service->rules)
			if (rule->capability)
				vec_push(&arena, &uses, node_get(rule->grant.source, "capability"));
	vec_each(use, &uses)
		if (check_is_declared(policy, *use, err) < 0)
			return -1;
	vec_each(capability, &policy->capabilities)
		if (check_is_used(&uses, capability, err) < 0)
			return -1;
	return 0;
}
