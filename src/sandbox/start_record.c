/* run.start: what was asked for, and the protections that are really in force. */
#include "sandbox/sandbox.h"

enum {
	MOST_LISTED_SECRETS = 100
};

static json_t *names_of(const variable_list *env)
{
	json_t *names = json_array();
	vec_each(variable, env)
		json_push(names, json_text(variable->name));
	return names;
}

json_t *describe_spec(const struct run_spec *spec)
{
	const struct policy *policy = spec->policy;
	json_auto_t *shown = policy_to_json(policy);
	auto_free char *current = getcwd(NULL, 0);
	json_t *fields = json_pack(
		"{sosososo}", "name", json_text(spec->name), "argv",
		json_texts(spec->argv.at, spec->argv.len), "image", json_null(), "policy",
		policy->file_sha256[0] ? json_pack("{soss}", "path", json_text(policy->file),
						   "sha256", policy->file_sha256)
				       : json_null());
	json_object_del(shown, "version");
	json_object_del(shown, "image");
	if (!spec->setup)
		json_object_del(shown, "setup");
	json_object_update(fields, shown);
	json_put(fields, "env", names_of(&policy->env));
	vec_each(peer, &policy->peers)
		json_put(json_object_get(json_object_get(fields, "peers"), peer->name), "env",
			 names_of(&peer->env));
	if (policy_gives_secrets(policy))
		json_put(fields, "has_secrets", json_true());
	if (spec->membership)
		json_put(fields, "peer_of", json_text(spec->membership->run));
	if (spec->judge_of)
		json_put(fields, "judge_of", json_text(spec->judge_of));
	if (spec->has_judge || spec->observer)
		json_put(fields, "has_judge", json_boolean(spec->has_judge));
	json_put(fields, "gateway", json_boolean(spec->is_gateway));
	if (spec->batch)
		json_put(fields, "batch",
			 json_pack("{ssso}", "id", spec->batch, "task", json_text(spec->task)));
	if (spec->ancestor.kind)
		json_put(fields, spec->ancestor.kind == INHERIT_RESUME ? "resumes" : "forks",
			 json_text(spec->ancestor.id));
	if (spec->observer)
		json_object_update(fields, spec->observer->facts);
	if (!spec->is_trial && !spec->id)
		json_put(fields, "started_in", json_text(current));
	json_put(fields, "operator", json_integer(getuid()));
	json_put(fields, "cordon", json_text(CORDON_VERSION));
	return fields;
}

static json_t *describe_protections(const struct sandbox *sandbox, const char *runtime_digest)
{
	const struct plan *plan = &sandbox->workspace.plan;
	size_t listed = MIN(plan->tracked_secrets.len, MOST_LISTED_SECRETS);
	json_t *protections = sandbox->runtime->describe(&sandbox->boundary);
	if (*runtime_digest)
		json_put(protections, "runtime",
			 json_pack("{soss}", "path",
				   json_text(sandbox->materials.runtime_program.path), "digest",
				   runtime_digest));
	json_put(protections, "uid", json_integer(plan->identity.host_uid));
	json_put(protections, "hidden", json_integer((json_int_t)plan->hidden_count));
	json_put(protections, "protected", json_integer((json_int_t)plan->protected_count));
	json_put(protections, "visible_because_tracked",
		 json_texts(plan->tracked_secrets.at, listed));
	if (plan->toolchains.all.len)
		json_put(protections, "toolchains", toolchains_to_json(&plan->toolchains));
	if (sandbox->workspace.home.path)
		json_put(protections, "agent_home", json_text(sandbox->workspace.home.path));
	if (sandbox->workspace.views)
		json_put(protections, "views", workspace_describe_views(&sandbox->workspace));
	return protections;
}

int record_start(struct sandbox *sandbox, bool has_boundary, struct error *err)
{
	struct context *context = &sandbox->context;
	if (sandbox->warm.is_held)
		return 0;
	int program = has_boundary ? sandbox->materials.runtime_program.fd : -1;
	const char *digest =
		program < 0 ? "" : known_digest(context->arena, context->store, program, err);
	if (!digest)
		return -1;
	json_t *fields = describe_spec(sandbox->spec);
	json_t *protections = has_boundary ? describe_protections(sandbox, digest) : json_null();
	json_object_set(fields, "tier",
			json_object_get(json_object_get(protections, "container"), "tier"));
	json_object_set(fields, "image", sandbox->materials.image_facts);
	json_put(fields, "protections", protections);
	return audit_write(&context->audit, "run.start", fields, err);
}
