/* The key table and a policy's values, written out: JSON, YAML, the schema and the reference. */
#include <stdio.h>
#include <yaml.h>

#include "base/text.h"
#include "policy/keys.h"

#define each_key(key) \
	for (const struct key *(key) = policy_keys; (key) < policy_keys + policy_key_count; (key)++)

static json_t *new_schema_section(void)
{
	return json_pack("{s[ss]sbs{}}", "type", "object", "null", "additionalProperties", false,
			 "properties");
}

/* Puts the value at the key's dotted name, making the sections on the way. */
static void put_at(json_t *members, const struct key *key, bool is_schema, json_t *value)
{
	auto_free char *copy = must_have(strdup(key->name));
	char *rest = copy, *name = strsep(&rest, ".");
	for (; rest; name = strsep(&rest, ".")) {
		if (!json_object_get(members, name))
			json_put(members, name, is_schema ? new_schema_section() : json_object());
		members = json_object_get(members, name);
		members = is_schema ? json_object_get(members, "properties") : members;
	}
	json_put(members, name, value);
}

const char *policy_key_named(const char *last_part)
{
	each_key(key)
	{
		const char *dot = strrchr(key->name, '.');
		if (text_equal(dot ? dot + 1 : key->name, last_part))
			return key->name;
	}
	return NULL;
}

json_t *policy_to_json(const struct policy *policy)
{
	json_t *root = json_object();
	each_key(key)
	{
		json_t *value = key->type->show(key, (const char *)policy + key->offset);
		if (key->is_quiet && !json_array_size(value)) {
			json_decref(value);
		} else if (value) {
			put_at(root, key, false, value);
		}
	}
	return root;
}

static const char *help_of(struct arena *arena, const struct key *key, runtime_table runtimes)
{
	if (!key->lists_runtimes)
		return key->help;
	return arena_printf(arena, "%s: %s.", key->help, runtime_names(arena, runtimes, "`", "or"));
}

json_t *policy_schema(runtime_table runtimes)
{
	auto_arena struct arena arena = { 0 };
	json_t *schema = json_pack("{ssss}", "$schema", "http://json-schema.org/draft-07/schema#",
				   "title", "cordon policy");
	json_object_update_new(schema, new_schema_section());
	json_t *properties = json_object_get(schema, "properties");
	each_key(key)
	{
		json_t *value = must_have(json_loads(key->type->schema, 0, NULL));
		size_t choices = 0;
		if (key->type->complete_schema)
			key->type->complete_schema(value);
		while (key->choices && key->choices[choices])
			choices++;
		if (choices)
			json_put(value, "enum", json_texts(key->choices, choices));
		if (key->most && key->type == &type_count)
			json_put(value, "maximum", json_integer((json_int_t)key->most));
		if (key->type->is_list)
			value = json_pack("{s[{s[ss]sO}o]}", "anyOf", "type", "array", "null",
					  "items", value, value);
		json_put(value, "description", json_text(help_of(&arena, key, runtimes)));
		if (key->fallback)
			json_put(value, "default",
				 text_only(key->fallback, DIGITS) || key->type == &type_flag
					 ? json_loads(key->fallback, JSON_DECODE_ANY, NULL)
					 : json_text(key->fallback));
		put_at(properties, key, true, value);
	}
	return schema;
}

void policy_add_reference(struct buf *out, runtime_table runtimes)
{
	auto_arena struct arena arena = { 0 };
	buf_add_text(out, "| Key | Type | Default | Meaning |\n|---|---|---|---|\n");
	each_key(key)
	{
		buf_printf(out, "| `%s` | %s", key->name, key->choices ? "" : key->type->name);
		for (size_t i = 0; key->choices && key->choices[i]; i++)
			buf_printf(out, "%s`%s`", i ? ", " : "", key->choices[i]);
		buf_add_text(out, " | ");
		if (key->fallback)
			buf_printf(out, "`%s` ", key->fallback);
		buf_printf(out, "| %s |\n", help_of(&arena, key, runtimes));
	}
}

static int add_yaml_scalar(yaml_document_t *document, const char *text, bool quoted)
{
	return yaml_document_add_scalar(document, NULL, (yaml_char_t *)text, (int)strlen(text),
					quoted ? YAML_DOUBLE_QUOTED_SCALAR_STYLE
					       : YAML_ANY_SCALAR_STYLE);
}

/* Whether some reader of YAML would take this text, unquoted, for another type. */
static bool looks_typed(const char *text)
{
	static const char *const words[] = { "",    "~",  "null", "true", "false",
					     "yes", "no", "on",   "off" };
	return array_any(word, words, strcasecmp(text, *word) == 0) ||
	       text_only(text, DIGITS "+-._:eExTZ");
}

static int add_yaml_node(yaml_document_t *document, const json_t *value)
{
	int node;
	if (json_is_object(value)) {
		node = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
		json_each_member(name, item, value) {
			int key = add_yaml_scalar(document, name, looks_typed(name));
			yaml_document_append_mapping_pair(document, node, key,
							  add_yaml_node(document, item));
		}
	} else if (json_is_array(value)) {
		node = yaml_document_add_sequence(document, NULL, YAML_BLOCK_SEQUENCE_STYLE);
		json_each(item, value)
			yaml_document_append_sequence_item(document, node,
							   add_yaml_node(document, item));
	} else if (json_is_string(value)) {
		node = add_yaml_scalar(document, json_string_value(value),
				       looks_typed(json_string_value(value)));
	} else {
		auto_free char *text = json_dumps(value, JSON_ENCODE_ANY | json_exact_reals(value));
		node = add_yaml_scalar(document, must_have(text), false);
	}
	return node;
}

static int add_output(void *out, unsigned char *bytes, size_t len)
{
	buf_add(out, bytes, len);
	return 1;
}

void policy_add_yaml(struct buf *out, const json_t *policy)
{
	yaml_document_t document;
	yaml_emitter_t emitter;
	bool ready = yaml_document_initialize(&document, NULL, NULL, NULL, 1, 1) &&
		     yaml_emitter_initialize(&emitter);
	must_have(ready ? out : NULL);
	add_yaml_node(&document, policy);
	yaml_emitter_set_output(&emitter, add_output, out);
	yaml_emitter_set_width(&emitter, -1);
	must_have(yaml_emitter_dump(&emitter, &document) ? out : NULL);
	yaml_emitter_delete(&emitter);
}
