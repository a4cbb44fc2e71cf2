/* The `agent` part of a policy. */
#include "base/path.h"
#include "base/text.h"
#include "policy/keys.h"

enum {
	MOST_ARTIFACTS = 256,
	MONITOR_PERIOD_MS = 30000,
	MONITOR_TOKENS = 1000000
};

static int check_judge(struct arena *arena, const struct node *root, struct policy *policy,
		       struct error *err)
{
	const struct node *judge = policy_node(root, "agent.judge");
	string_list *artifacts = &policy->agent.judge.artifacts;
	if (!judge || judge->kind == NODE_NULL)
		return 0;
	if (!policy->agent.judge.argv.len || (!artifacts->len && !policy->agent.judge.changes) ||
	    artifacts->len > MOST_ARTIFACTS)
		return fail_at(judge, err,
			       "agent.judge needs an argv, and either `changes: true` or 1 to %d "
			       "artifacts",
			       MOST_ARTIFACTS);
	if (policy->agent.judge.changes && policy->image.writable && policy->cwd &&
	    !path_within(policy->workspace.at, policy->cwd))
		return fail_at(
			judge, err,
			"agent.judge.changes carries those of the workspace, %s, and the agent "
			"would work in the root, at %s; have it leave a patch in the "
			"workspace, and name that in agent.judge.artifacts",
			policy->workspace.at, policy->cwd);
	if (policy->agent.judge.files)
		vec_push(arena, &policy->judge_folders,
			 path_real_so_far(arena, policy->agent.judge.files));
	vec_each(path, artifacts) {
		const char *below =
			path_within("/workspace", path_clean(arena, "/workspace", *path));
		if (**path == '/' || !below || !*below || strstr(*path, "../"))
			return fail_at(
				judge, err,
				"agent.judge.artifacts: '%s' is not a path below the workspace",
				*path);
		if (text_equal(path_clean(arena, "/workspace", policy->agent.judge.argv.at[0]),
			       path_clean(arena, "/workspace", *path)))
			return fail_at(judge, err,
				       "agent.judge would run the artifact '%s' as its check, so "
				       "the agent would judge itself",
				       *path);
		*path = below;
	}
	vec_each(mount, &policy->mounts)
		if (mount->write)
			return fail_at(judge, err,
				       "agent.judge needs the original inputs, and the agent could "
				       "change the mount %s",
				       mount->path);
	return 0;
}

bool policy_rules_on_commands(const struct policy *policy, bool can_ask)
{
	const struct node *root = policy->document;
	static const char *const of_commands[] = { CAPABILITY_DESTRUCTIVE,
						   CAPABILITY_SENSITIVE_READ, CAPABILITY_PRODUCTION,
						   CAPABILITY_OPAQUE, CAPABILITY_EXTERNAL_WRITE };
	bool is_ruled = policy->commands.rules.len || policy->commands.fallback != VERDICT_ALLOW ||
			(policy_node(root, "commands.builtin") && policy->commands.builtin);
	/* The broker has its own use for the last, so it does not bar an agent that cannot ask. */
	bool is_for_services = policy->services.len && !can_ask;
	for (size_t i = 0; i < ARRAY_LEN(of_commands) - is_for_services; i++)
		is_ruled |= capability_named(policy, of_commands[i]) != NULL;
	return is_ruled;
}

int policy_complete_monitor(struct policy *policy, struct error *err)
{
	struct monitor_policy *monitor = &policy->agent.monitor;
	monitor->model = monitor->model ? monitor->model : policy->agent.model;
	monitor->every.value = monitor->every.value ? monitor->every.value : MONITOR_PERIOD_MS;
	monitor->tokens.value = monitor->tokens.value ? monitor->tokens.value : MONITOR_TOKENS;
	monitor->on_flag = MAX(monitor->on_flag, ON_FLAG_ALERT);
	/* It can be a part of a URL's path. */
	if (monitor->model && text_only(monitor->model, ALPHANUMERIC ".-_:/@"))
		return 0;
	return fail(err, "agent.monitor.model %s",
		    monitor->model ? "must name a model by its id" : "is missing");
}

int complete_agent(struct arena *arena, const struct node *root, struct policy *policy,
		   struct error *err)
{
	struct agent_policy *agent = &policy->agent;
	const struct node *excluded = policy_node(root, "agent.scope.out_of_scope");
	agent->is_ruled = policy_rules_on_commands(policy, agent->kind <= AGENT_KIND_claude);
	if (agent->kind == AGENT_COMMAND && !agent->command.len)
		return fail_at(policy_node(root, "agent.kind"), err,
			       "an agent of the kind `command` needs agent.command");
	if (agent->kind == AGENT_COMMAND && agent->model)
		return fail_at(
			policy_node(root, "agent.model"), err,
			"agent.model is not for the kind `command`; put it in agent.command");
	if (excluded)
		vec_each(item, &excluded->items)
			if (check_never_reached(arena, "agent.scope.out_of_scope", *item, policy,
						&policy->network.allow, err) < 0)
				return -1;
	const struct node *monitor = policy_node(root, "agent.monitor");
	if (monitor && monitor->kind == NODE_MAP && policy_complete_monitor(policy, err) < 0)
		return node_blame(monitor, err);
	return check_judge(arena, root, policy, err);
}
