#include "programs/batch/frozen.h"

#include <stdio.h>

#include "base/text.h"
#include "policy/keys.h"
#include "record/redact.h"
#include "runtime/runtime.h"

/* Such a key knows if the operator stated it. Those of `self` have no default to tell apart. */
static bool is_limit(const struct key *key)
{
	return key_is_limit(key) && !text_starts(key->name, "self.");
}

static struct limit *limit_of(const struct policy *policy, const struct key *key)
{
	return (struct limit *)((char *)policy + key->offset);
}

/* These are shown as they were written, so a relative path in them needs its starting point. */
static json_t *find_bases(const struct policy *policy)
{
	static const char *const keys[][2] = { { "task", "never_touch" },
					       { "approvals", "command" },
					       { "alerts", "command" } };
	json_t *bases = json_object();
	array_each(key, keys) {
		const struct node *section = node_get(policy->document, (*key)[0]),
				  *node = section ? node_get(section, (*key)[1]) : NULL;
		if (node)
			json_put_bytes(bases, (*key)[0], node->origin->base,
				       strlen(node->origin->base));
	}
	return bases;
}

static json_t *withhold_secrets(struct arena *arena, const struct policy *policy, json_t *values)
{
	json_t *withheld = json_array();
	struct redactor redactor = { 0 };
	/* A value that is passed in need be no secret, and may well be a word of the policy. */
	redactor_learn(arena, &redactor, &(struct policy){ 0 });
	json_each_member(name, value, values) {
		json_auto_t *before = json_deep_copy(value);
		bool is_env = text_equal(name, "env");
		redact_json(&redactor, value);
		vec_each(variable, &policy->env)
			if (is_env && variable->value && *variable->value &&
			    is_secret_name(variable->name, strlen(variable->name)))
				json_put(value, variable->name, json_text(REDACTED));
		vec_each(peer, &policy->peers)
			vec_each(variable, &peer->env)
				if (text_equal(name, "peers") && *variable->value &&
				    is_secret_name(variable->name, strlen(variable->name)))
					json_put(json_object_get(json_object_get(value, peer->name),
								 "env"),
						 variable->name, json_text(REDACTED));
		if (!json_equal(before, value) ||
		    (text_equal(name, "network") && policy->network.parent_proxy.user))
			json_push(withheld, json_text(name));
	}
	return withheld;
}

/* A Compose file writes its peers' defaults out. Only for these two does that matter. */
static json_t *list_peer_defaults(const struct policy *policy)
{
	json_t *defaults = json_object();
	vec_each(peer, &policy->peers)
		json_put(defaults, peer->name,
			 json_pack("{sbsb}", "memory", !peer->limits.memory.stated, "cpus",
				   !peer->limits.cpus.stated));
	return defaults;
}

json_t *policy_freeze(struct arena *arena, const struct policy *policy)
{
	json_t *values = policy_to_json(policy), *defaults = json_array();
	for (const struct key *key = policy_keys; key < policy_keys + policy_key_count; key++)
		if (is_limit(key) && !limit_of(policy, key)->stated)
			json_push(defaults, json_text(key->name));
	json_t *withheld = withhold_secrets(arena, policy, values);
	json_t *frozen =
		json_pack("{sosososbsoss}", "values", values, "unstated", defaults, "bases",
			  find_bases(policy), "rules_on_commands", policy->agent.is_ruled,
			  "withheld", withheld, "sha256", policy->file_sha256);
	if (policy->peers.len)
		json_put(frozen, "peer_defaults", list_peer_defaults(policy));
	if (policy->file)
		json_put_bytes(frozen, "file", policy->file, strlen(policy->file));
	return frozen;
}

void frozen_restore_unstated(const json_t *frozen, const json_t *restated, struct policy *policy)
{
	for (const struct key *key = policy_keys; key < policy_keys + policy_key_count; key++)
		json_each(name, json_object_get(frozen, "unstated"))
			if (is_limit(key) && json_is_string(name) &&
			    text_equal(json_string_value(name), key->name) &&
			    !(text_starts(key->name, LIMITS_SECTION) &&
			      json_object_get(restated, key->name + strlen(LIMITS_SECTION))))
				limit_of(policy, key)->stated = false;
	vec_each(peer, &policy->peers) {
		const json_t *defaults =
			json_object_get(json_object_get(frozen, "peer_defaults"), peer->name);
		peer->limits.memory.stated &= !json_get_bool(defaults, "memory");
		peer->limits.cpus.stated &= !json_get_bool(defaults, "cpus");
	}
}

void frozen_add_values(struct arena *arena, const json_t *frozen, const json_t *values,
		       struct policy_source *source)
{
	source->is_for_agent = true;
	json_each_member(name, value, values) {
		auto_buf struct buf text = { 0 };
		policy_add_yaml(&text, value);
		vec_push(arena, &source->overrides,
			 (struct override){
				 OVERRIDE_SET, "the frozen policy", "",
				 arena_printf(arena, "%s=%s", name, buf_text(&text)),
				 json_get_path(arena, json_object_get(frozen, "bases"), name) });
	}
}

static int load_frozen(struct arena *arena, const json_t *frozen, struct policy *policy,
		       struct error *err)
{
	struct policy_source source = { 0 };
	json_t *values = json_object_get(frozen, "values");
	frozen_add_values(arena, frozen, values, &source);
	if (policy_load(arena, all_runtimes, &source, policy, err) < 0)
		return -1;
	frozen_restore_unstated(frozen, NULL, policy);
	policy->agent.is_ruled = json_get_bool(frozen, "rules_on_commands");
	policy->file = json_get_path(arena, frozen, "file");
	snprintf(policy->file_sha256, sizeof policy->file_sha256, "%s",
		 json_get_text(frozen, "sha256"));
	return 0;
}

int policy_thaw(struct arena *arena, const json_t *frozen, struct policy *policy, struct error *err)
{
	if (!json_object_size(json_object_get(frozen, "values")) ||
	    json_array_size(json_object_get(frozen, "withheld")))
		return fail(err, "the frozen policy is not whole");
	return load_frozen(arena, frozen, policy, err);
}

static const char *first_unlike(const json_t *left, const json_t *right)
{
	json_each_member(name, value, left)
		if (!json_equal(value, json_object_get(right, name)))
			return name;
	json_each_member(name, value, right)
		if (!json_object_get(left, name))
			return name;
	return NULL;
}

static const char *difference_of(const json_t *left, const json_t *right)
{
	static const char *const sections[] = { "values", "bases" };
	static const char *const marks[][2] = { { "unstated", "limits" },
						{ "rules_on_commands", "commands" } };
	array_each(section, sections) {
		const char *name = first_unlike(json_object_get(left, *section),
						json_object_get(right, *section));
		if (name)
			return name;
	}
	array_each(mark, marks)
		if (!json_equal(json_object_get(left, (*mark)[0]),
				json_object_get(right, (*mark)[0])))
			return (*mark)[1];
	return NULL;
}

const char *frozen_difference(struct arena *arena, const json_t *frozen,
			      const struct policy *policy)
{
	struct policy earlier;
	json_auto_t *given = policy_freeze(arena, policy);
	const char *key = difference_of(frozen, given);
	/* What an older release froze lacks the newer keys, until it has been loaded. */
	json_auto_t *renewed =
		key && load_frozen(arena, frozen, &earlier, &(struct error){ 0 }) == 0
			? policy_freeze(arena, &earlier)
			: NULL;
	json_object_set(renewed, "bases", json_object_get(frozen, "bases"));
	key = renewed ? difference_of(renewed, given) : key;
	return key ? arena_strdup(arena, key) : NULL;
}
