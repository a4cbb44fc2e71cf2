#include "programs/verify/gates.h"

#include "agent/clients/client.h"
#include "agent/judge.h"
#include "base/text.h"
#include "base/units.h"
#include "client/supervisor.h"
#include "programs/verify/dry_run.h"
#include "programs/verify/escape.h"

/* A target that is no host is the operator's own words. */
static int check_in_scope(struct arena *arena, const struct policy *policy,
			  const struct net_entry *grant, const char *key, struct error *err)
{
	vec_each(text, &policy->agent.scope.targets) {
		struct net_entry target = { 0 };
		if (net_entry_parse(arena, *text,
				    strstr(*text, "://") ? READ_AS_TARGET : READ_AS_DENIAL, &target,
				    err) == 0 &&
		    net_entry_contains(&target, grant))
			return 0;
	}
	return fail(err,
		    "%s grants %s, which agent.scope.targets does not cover; add it there, or drop "
		    "the grant",
		    key, grant->text);
}

static int check_scope(struct arena *arena, const struct policy *policy, struct error *err)
{
	vec_each(peer, &policy->peers)
		vec_each(entry, &peer->allow)
			if (check_in_scope(arena, policy, entry,
					   arena_printf(arena, "peers.%s.allow", peer->name),
					   err) < 0)
				return -1;
	vec_each(entry, &policy->network.allow)
		if (check_in_scope(arena, policy, entry, "network.allow", err) < 0)
			return -1;
	vec_each(service, &policy->services) {
		const struct url *url = &service->url;
		struct net_entry grant = {
			.text = arena_strdup(arena, authority_format(&url->host, url->port).text),
			.kind = url->host.is_address ? ENTRY_ADDRESS : ENTRY_NAME,
			.host = url->host,
			.first_port = url->port,
			.last_port = url->port
		};
		if (check_in_scope(arena, policy, &grant,
				   arena_printf(arena, "services.%s", service->name), err) < 0)
			return -1;
	}
	return 0;
}

static int check_provider(const struct agent_client *client, const struct provider *provider,
			  struct error *err)
{
	auto_buf struct buf names = { 0 };
	const char *last = NULL;
	if (provider && provider_has_api(provider, client->api))
		return 0;
	for (const struct provider *const *each = providers; *each; each++) {
		if (!provider_has_api(*each, client->api))
			continue;
		if (last)
			buf_printf(&names, "%s%s", names.len ? ", " : "", last);
		last = (*each)->name;
	}
	return fail(err,
		    "%s needs model.provider to be %s%s%s; for another agent, set agent.kind to "
		    "command",
		    client->title, buf_text(&names), names.len ? " or " : "", last ? last : "");
}

static int check_agent(const struct policy *policy, struct error *err)
{
	const struct agent_policy *agent = &policy->agent;
	const struct agent_client *client = agent_client_of(policy);
	if (agent->is_ruled && !(client && client->read_hook))
		return fail(
			err,
			"the policy has rules on commands, and an agent of the kind `%s` cannot "
			"be made to put its commands to them; remove `commands` and the "
			"built-in capabilities, or use `services`, whose rules hold for any "
			"program",
			agent_kind_names[agent->kind]);
	if (client && check_provider(client, provider_of(policy), err) < 0)
		return -1;
	if (policy->commands.on_failure == FAILURE_STOP)
		return fail(err, "commands.on_failure cannot be stop for an agent, since cordon "
				 "does not see its commands end");
	return 0;
}

int gates_check_policy(struct arena *arena, const struct policy *policy, enum gate_choice choice,
		       struct error *err)
{
	auto_buf struct buf missing = { 0 };
	const struct {
		const char *key;
		bool is_there;
	} wanted[] = { { "task.must_touch", policy->task.must_touch.len },
		       { "task.never_touch", policy->task.never_touch.len },
		       { "limits.timeout", policy->limits.timeout.stated },
		       { "limits.turns",
			 policy->limits.turns.stated || policy->model.provider == PROVIDER_NONE } };
	array_each(each, wanted)
		if (!each->is_there)
			buf_printf(&missing, "%s%s", missing.len ? ", " : "", each->key);
	if (missing.len)
		return fail(err,
			    "work that nobody attends needs a policy that states %s; `cordon init "
			    "agent` writes one to start from",
			    missing.data);
	if (policy_writes_workspace(policy))
		return fail(
			err,
			"work that nobody attends leaves its inputs untouched, so the workspace "
			"cannot be %s; use --staged, and `cordon export` afterwards",
			workspace_mode_names[policy->workspace.mode]);
	if (check_words_name_no_file(arena, policy, err) < 0)
		return -1;
	return choice != GATES_FOR_COMMANDS && check_agent(policy, err) < 0
		       ? -1
		       : check_scope(arena, policy, err);
}

static int run_preflight(struct arena *arena, const struct store *store,
			 const struct run_spec *real, struct error *err)
{
	struct policy policy = policy_for_checks(real->policy);
	policy.home = real->policy->home;
	policy.network = real->policy->network;
	policy.network.publish = (published_port_list){ 0 };
	policy.services = real->policy->services;
	vec_each(argv, &policy.task.preflight) {
		struct run_spec request = { .policy = &policy,
					    .redactor = real->redactor,
					    .credentials = real->credentials,
					    .argv = *argv,
					    .capture_size = 64 * KIB,
					    .disposal = DISPOSAL_DISCARD,
					    .is_trial = true };
		json_auto_t *result =
			supervise_in_child(arena, store, &request, (struct slice){ 0 }, err);
		const char *reason = json_get_text(result, "reason"),
			   *summary = json_get_text(result, "stderr_summary");
		if (result && text_equal(json_get_text(result, "outcome"), "ok"))
			continue;
		if (result)
			error_format(err, 0, "%s%s%s (run %s)",
				     *reason ? reason
					     : arena_printf(arena, "it exited with %lld",
							    json_get_int(result, "exit_code")),
				     *summary ? ": " : "", summary,
				     *json_get_text(result, "id") ? json_get_text(result, "id")
								  : "not recorded");
		if (json_get_int(result, "exit_code") == EXIT_NOT_FOUND)
			error_append(
				err,
				"a program must be in the system's folders, the image or a mount");
		return fail_within(err, "step %td of task.preflight, %s, failed inside",
				   argv - policy.task.preflight.at + 1, argv->at[0]);
	}
	return 0;
}

int gates_check_host(struct arena *arena, const struct store *store, const struct run_spec *request,
		     enum gate_choice choice, struct error *err)
{
	const struct policy *policy = request->policy;
	if (policy->trust < TRUST_GENERATED)
		say("the trust is '%s', which is below 'generated': work that nobody attends runs "
		    "on the %s tier",
		    trust_names[policy->trust], tier_names[policy->tier]);
	if (choice != GATES_FOR_ESCAPE_TEST &&
	    escape_require_no_failure(arena, store, policy, err) < 0)
		return -1;
	return require_verified(arena, store, policy, err) < 0
		       ? -1
		       : run_preflight(arena, store, request, err);
}
