/* What a service waits for, and how it shows that it is ready. */
#include "base/text.h"
#include "compose/reader.h"
#include "compose/spelling.h"

static void read_needed(struct reader *reader, const struct node *node)
{
	const char *name = word_of(reader, node);
	if (name)
		vec_push(reader->arena, &reader->service->dependencies,
			 (struct dependency){ .place = node, .name = name });
}

static void read_condition(struct reader *reader, const struct pair *pair)
{
	static const struct field fields[] = {
		{ "condition" }, { "required" }, { "restart" }, { 0 }
	};
	const struct node *required = node_get(pair->value, "required");
	const char *condition = word_of(reader, node_get(pair->value, "condition"));
	struct dependency dependency = {
		.place = pair->key,
		.name = pair->key->text,
		.is_optional = required && !flag_of(reader, required),
		.awaits_end =
			condition && text_equal(condition, "service_completed_successfully")
	};
	read_fields(reader, pair->value, fields);
	if (condition && !dependency.awaits_end && !text_equal(condition, "service_started") &&
	    !text_equal(condition, "service_healthy"))
		refuse(reader, pair->value, "there is no condition '%s'", condition);
	vec_push(reader->arena, &reader->service->dependencies, dependency);
}

void read_depends_on(struct reader *reader, const struct node *node)
{
	if (node->kind != NODE_MAP)
		read_each(reader, node, read_needed);
	else if (is_kind(reader, node, NODE_MAP))
		vec_each(pair, &node->pairs)
			read_condition(reader, pair);
}

/* SERVICE[:ALIAS] */
static void read_link(struct reader *reader, const struct node *node)
{
	const char *text = word_of(reader, node);
	char *alias = text ? arena_strdup(reader->arena, text) : NULL;
	const char *name = strsep(&alias, ":");
	if (name && (!alias || is_host_name(reader, node, alias)))
		vec_push(reader->arena, &reader->service->dependencies,
			 (struct dependency){ .place = node, .name = name, .alias = alias });
}

void read_links(struct reader *reader, const struct node *node)
{
	read_each(reader, node, read_link);
}

static void read_test(struct reader *reader, const struct node *node)
{
	string_list *test = &reader->service->health.test;
	if (node->kind == NODE_TEXT) {
		const char *line = text_of(reader, node);
		vec_push(reader->arena, test, "CMD-SHELL");
		vec_push(reader->arena, test, line ? line : "");
		return;
	}
	*test = texts_of(reader, node);
	if (test->len && !text_equal(test->at[0], "NONE") &&
	    (test->len < 2 ||
	     (!text_equal(test->at[0], "CMD") && !text_equal(test->at[0], "CMD-SHELL"))))
		refuse(reader, node, "a test is NONE, or CMD or CMD-SHELL and then a command");
}

static void read_disable(struct reader *reader, const struct node *node)
{
	string_list none = { 0 };
	vec_push(reader->arena, &none, "NONE");
	if (flag_of(reader, node))
		reader->service->health.test = none;
}

static void read_time(struct reader *reader, const struct node *node, uint64_t *ms)
{
	const char *text = word_of(reader, node);
	struct error err;
	if (text && compose_duration(text, ms, &err) < 0)
		refuse(reader, node, "%s", err.text);
}

static void read_interval(struct reader *reader, const struct node *node)
{
	read_time(reader, node, &reader->service->health.interval);
}

static void read_timeout(struct reader *reader, const struct node *node)
{
	read_time(reader, node, &reader->service->health.timeout);
}

static void read_start_period(struct reader *reader, const struct node *node)
{
	read_time(reader, node, &reader->service->health.start_period);
}

static void read_retries(struct reader *reader, const struct node *node)
{
	const char *text = word_of(reader, node);
	struct error err;
	if (text && compose_number(text, 1, &reader->service->health.retries, &err) < 0)
		refuse(reader, node, "%s", err.text);
}

void read_healthcheck(struct reader *reader, const struct node *node)
{
	static const struct field fields[] = { { "test", read_test },
					       { "disable", read_disable }, /* which wins */
					       { "interval", read_interval },
					       { "timeout", read_timeout },
					       { "start_period", read_start_period },
					       { "retries", read_retries },
					       { "start_interval" },
					       { 0 } };
	read_fields(reader, node, fields);
}
