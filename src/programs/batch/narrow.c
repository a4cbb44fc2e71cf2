/* From the batch's policy to one task's, which can only be narrower. */
#include <fnmatch.h>

#include "agent/clients/client.h"
#include "base/path.h"
#include "base/text.h"
#include "programs/batch/batch.h"
#include "rules/evaluation.h"

static int narrow_hosts(struct arena *arena, const string_list *list, net_entry_list *allowed,
			struct error *err)
{
	const net_entry_list granted = *allowed;
	*allowed = (net_entry_list){ 0 };
	vec_each(item, list) {
		struct net_entry wanted = { 0 };
		size_t before = allowed->len;
		if (net_entry_parse(arena, *item, READ_AS_GRANT, &wanted, err) < 0)
			return fail_within(err, "allow");
		vec_each(grant, &granted) {
			wanted.grant = grant->grant;
			wanted.raw = grant->raw;
			if (net_entry_contains(grant, &wanted))
				vec_push(arena, allowed, wanted);
		}
		if (allowed->len == before)
			return fail(err,
				    "allow: '%s' is not within network.allow, and a task can only "
				    "narrow that",
				    wanted.text);
	}
	return 0;
}

/*
 * A service that is left out stays, with no rule and no secret. Without it, a wide grant of hosts
 * could lead there past its rules.
 */
static int narrow_services(struct arena *arena, const string_list *list, struct narrowed *narrowed,
			   struct error *err)
{
	const service_list granted = narrowed->policy.services;
	string_list known = { 0 };
	narrowed->policy.services = (service_list){ 0 };
	vec_each(service, &granted) {
		struct service closed = { service->grant, service->name, service->url };
		bool is_kept = list_has(list, service->name);
		vec_push(arena, &known, service->name);
		vec_push(arena, &narrowed->policy.services, is_kept ? *service : closed);
		if (!is_kept && narrowed->credentials.len)
			narrowed->credentials.at[known.len].kind = CREDENTIAL_NONE;
	}
	vec_each(name, list)
		if (!list_has(&known, *name))
			return fail(err,
				    "services: the policy has no '%.100s', and a task can only "
				    "narrow its services",
				    *name);
	return 0;
}

/* With these, a task could change how the agent is instructed and watched. */
static bool is_reserved(const struct policy *policy, const struct batch_task *task,
			const char *name)
{
	const struct agent_client *client = task->prompt ? agent_client_of(policy) : NULL;
	for (size_t i = 0; client && client->reserved_variables[i]; i++)
		if (fnmatch(client->reserved_variables[i], name, 0) == 0)
			return true;
	return text_starts(name, "CORDON_");
}

/* The rules trust the policy's variables, so a task's are evaluated before they join those. */
static int check_against_rules(struct arena *arena, const struct policy *policy,
			       const struct batch_task *task, const struct variable *variable,
			       struct error *err)
{
	struct command_line request = { .is_gateway = task->prompt && policy->agent.is_ruled };
	struct evaluation evaluation = { arena, policy, .request = &request };
	check_variable(
		&evaluation, &(struct setting){ 0 },
		(struct word){ arena_printf(arena, "%s=%s", variable->name, variable->value) });
	return evaluation.decision.verdict == VERDICT_ALLOW
		       ? 0
		       : fail(err, "env: %s; only the policy can set it", evaluation.decision.why);
}

static int add_variables(struct arena *arena, const struct batch_task *task, struct policy *policy,
			 struct error *err)
{
	const variable_list stated = policy->env;
	policy->env = (variable_list){ 0 };
	vec_each(variable, &stated) {
		vec_each(own, &task->env)
			if (text_equal(own->name, variable->name))
				return fail(
					err,
					"env: the policy sets %s, and a task cannot change that",
					variable->name);
		vec_push(arena, &policy->env, *variable);
	}
	vec_each(variable, &task->env) {
		if (is_reserved(policy, task, variable->name))
			return fail(err, "env: only the policy can set %s", variable->name);
		if (check_against_rules(arena, policy, task, variable, err) < 0)
			return -1;
		vec_push(arena, &policy->env, *variable);
	}
	return 0;
}

static int add_literal(struct arena *arena, pattern_list *patterns, const char *path,
		       struct error *err)
{
	struct pattern pattern;
	if (pattern_compile(arena, arena_printf(arena, "/%s", pattern_escape(arena, path)),
			    &pattern, err) < 0)
		return -1;
	vec_push(arena, patterns, pattern);
	return 0;
}

static pattern_list copy_of(struct arena *arena, const pattern_list *patterns)
{
	pattern_list copy = { 0 };
	vec_extend(arena, &copy, patterns);
	return copy;
}

/* The tasks file and the results tell of every task. */
static int hide_batch_files(struct arena *arena, const struct batch *batch, struct policy *policy,
			    struct error *err)
{
	string_list files = { 0 };
	const char *top = path_real_so_far(arena, policy->workspace.path);
	policy->workspace.hide = copy_of(arena, &policy->workspace.hide);
	vec_push(arena, &files, batch->source);
	vec_push(arena, &files, batch->output);
	vec_extend(arena, &files, &batch->earlier_outputs);
	vec_each(file, &files) {
		const char *below = *file && **file ? path_within(top, *file) : NULL;
		if (below && *below && add_literal(arena, &policy->workspace.hide, below, err) < 0)
			return -1;
	}
	return 0;
}

/* One task's grants may hold another's answers. */
static void hide_judges_files(struct arena *arena, const struct batch *batch, struct policy *policy)
{
	string_list grants = { 0 }, hidden = { 0 };
	vec_extend(arena, &hidden, &policy->judge_folders);
	if (policy->workspace.path)
		vec_push(arena, &grants, path_real_so_far(arena, policy->workspace.path));
	vec_each(mount, &policy->mounts)
		vec_push(arena, &grants, path_real_so_far(arena, mount->path));
	vec_each(folder, &batch->judge_folders)
		if (vec_any(grant, &grants, path_within(*grant, *folder)))
			vec_push(arena, &hidden, *folder);
	policy->judge_folders = hidden;
}

static int place_files(struct arena *arena, const struct batch *batch,
		       const struct batch_task *task, struct policy *policy, struct error *err)
{
	policy->workspace.is_ours = true;
	policy->workspace.mode = WORKSPACE_STAGED;
	if (policy->workspace.path && text_equal(policy->workspace.at, policy->workspace.path))
		policy->workspace.at = "/workspace";
	policy->workspace.path = arena_printf(arena, "%s/" BATCHES_FOLDER "/%s/" BATCH_INPUTS "/%s",
					      batch->store.path, batch->folder.id, task->folder);
	/* One named like a secret was still given to this task. */
	policy->workspace.show = copy_of(arena, &policy->workspace.show);
	vec_each(file, &task->files)
		if (add_literal(arena, &policy->workspace.show, file->path, err) < 0)
			return fail_within(err, "files");
	return 0;
}

static int place_workspace(struct arena *arena, const struct batch *batch,
			   const struct batch_task *task, struct narrowed *narrowed,
			   struct error *err)
{
	struct policy *policy = &narrowed->policy;
	const char *path;
	bool is_judged = (task->prompt || task->judge) && policy->agent.judge.argv.len;
	if (!is_judged)
		policy->agent.judge = (struct judge_policy){ 0 };
	/* A judge needs a workspace that lasts, even if it starts blank. */
	narrowed->is_only_files = (task->has_files || (is_judged && !policy->workspace.path)) &&
				  !task->workspace && !batch->is_workspace_stated;
	if (is_judged && task->has_files && !narrowed->is_only_files &&
	    !policy->agent.judge.changes)
		return fail(err, "files: agent.judge starts from the workspace's folder, and would "
				 "not see them; put them in that folder, name no workspace, or set "
				 "agent.judge.changes");
	if (narrowed->is_only_files)
		return place_files(arena, batch, task, policy, err);
	if (task->workspace &&
	    (read_host_path(arena, batch->base, task->workspace, &path, err) < 0 ||
	     policy_move_workspace(arena, policy, path, err) < 0))
		return fail_within(err, "workspace");
	return policy->workspace.path ? hide_batch_files(arena, batch, policy, err) : 0;
}

int narrow_to_task(struct arena *arena, const struct batch *batch, const struct batch_task *task,
		   struct narrowed *narrowed, struct error *err)
{
	*narrowed = (struct narrowed){ 0 };
	if (derive_for_task(arena, batch, task, &narrowed->derived, err) < 0)
		return -1;
	narrowed->policy = narrowed->derived;
	vec_extend(arena, &narrowed->credentials, &batch->credentials);
	struct policy *policy = &narrowed->policy;
	struct limits *limits = &policy->limits;
	if (task->timeout_ms > limits->timeout.value)
		return fail(err, "timeout: a task can only lower the policy's %s",
			    format_duration(limits->timeout.value).text);
	if (task->timeout_ms)
		limits->timeout.value = task->timeout_ms;
	keep_judges_time(&narrowed->derived, policy);
	if (task->input.len > limits->input.value)
		return fail(err, "stdin: it is over %s (limits.input)",
			    format_size(limits->input.value).text);
	if ((task->has_allow &&
	     narrow_hosts(arena, &task->allow, &policy->network.allow, err) < 0) ||
	    (task->has_services && narrow_services(arena, &task->services, narrowed, err) < 0) ||
	    add_variables(arena, task, policy, err) < 0)
		return -1;
	if (place_workspace(arena, batch, task, narrowed, err) < 0)
		return -1;
	hide_judges_files(arena, batch, policy);
	return 0;
}
