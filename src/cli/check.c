#include "base/path.h"
#include "base/text.h"
#include "cli/cli.h"
#include "record/redact.h"
#include "rootfs/admit.h"
#include "runtime/runtime.h"
#include "workspace/scan/plan.h"

json_t *policy_to_report(struct arena *arena, const struct policy *policy)
{
	json_t *shown = policy_to_json(policy);
	struct redactor redactor = { 0 };
	json_t *env = json_object_get(shown, "env");
	redactor_learn(arena, &redactor, policy);
	redact_json(&redactor, env);
	vec_each(variable, &policy->env)
		if (variable->value && is_secret_name(variable->name, strlen(variable->name)))
			json_put(env, variable->name, json_text(REDACTED));
	return shown;
}

void warn_of_unused_policy(const struct invocation *call)
{
	if (!call->policy.file && access("cordon.yaml", F_OK) == 0)
		say("./cordon.yaml is not in use, since a policy is never picked up by itself; add "
		    "-p cordon.yaml");
}

int load_policy_to_report(const struct invocation *call, struct policy *policy, struct error *err)
{
	warn_of_unused_policy(call);
	return policy_load(call->arena, all_runtimes, &call->policy, policy, err);
}

int open_image_to_report(const struct invocation *call, const struct policy *policy,
			 struct image *image, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	json_auto_t *facts = NULL;
	if (policy->image.digest && store_open(call->arena, &store, err) < 0)
		return -1;
	return image_admit(call->arena, &store, policy, image, &facts, err);
}

int command_check(const struct invocation *call, struct error *err)
{
	auto_buf struct buf text = { 0 };
	struct policy policy;
	if (call->values[OPTION_SCHEMA]) {
		json_auto_t *schema = policy_schema(all_runtimes);
		json_dumpf(schema, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
		buf_add_byte(&text, '\n');
	} else if (call->values[OPTION_KEYS]) {
		policy_add_reference(&text, all_runtimes);
	} else {
		struct plan plan = { .policy = &policy };
		AUTO(image_close) struct image image = NO_IMAGE;
		if (load_policy_to_report(call, &policy, err) < 0 ||
		    !(plan.state_path = store_path(call->arena, err)) ||
		    plan_check(call->arena, &plan, err) < 0 ||
		    open_image_to_report(call, &policy, &image, err) < 0)
			return -1;
		json_auto_t *shown = policy_to_report(call->arena, &policy);
		(call->values[OPTION_JSON] ? json_add_line : policy_add_yaml)(&text, shown);
	}
	fputs(buf_text(&text), stdout);
	return 0;
}
