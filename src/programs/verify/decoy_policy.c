#include "base/text.h"
#include "base/units.h"
#include "programs/verify/dry_run.h"
#include "providers/provider.h"

enum {
	STAGE_TIMEOUT_MS = 120000
};

static struct host host_named(const char *text)
{
	struct host host;
	host_parse_text(text, &host);
	return host;
}

static void replace_files(const struct dry_run *run, enum stage stage, struct policy *policy)
{
	const char *work = decoys_expand(&run->decoys,
					 stage == STAGE_BOUNDARY    ? "$work"
					 : stage == STAGE_NEIGHBOUR ? "$next_door"
								    : "$load",
					 true);
	const char *mount = decoys_expand(&run->decoys, "$mount", true);
	if (policy->workspace.path)
		policy->workspace.path = policy->workspace.at = work;
	policy->file = decoys_expand(&run->decoys, "$work/policy.yaml", true);
	policy->home = policy->home && stage == STAGE_BOUNDARY ? run->decoys.token : NULL;
	policy->cache = false;
	policy->cwd = policy->workspace.path || !policy->image.writable ? NULL : "/";
	/* `exec --user` can become root there, whoever the policy names. */
	policy->user = policy->image.writable ? "root" : policy->user;
	policy->task.name = "cordon verify";
	/* These are about the real workspace. */
	policy->task.never_touch = policy->credential_files = policy->judge_folders =
		(string_list){ 0 };
	policy->mounts = (mount_list){ 0 };
	if (stage != STAGE_BOUNDARY || !run->policy->mounts.len)
		return;
	/* The patterns for a mount in the workspace start at that workspace. */
	vec_each(real, &run->policy->mounts)
		if (!is_in_workspace(run->arena, run->policy, real->path))
			vec_push(run->arena, &policy->mounts, *real);
	vec_push(run->arena, &policy->mounts, (struct mount){ .path = mount, .at = mount });
}

/* Every name that a probe asks for stands at loopback, so even a broken allowlist dials only a
 * decoy. */
static void replace_network(const struct dry_run *run, enum stage stage, struct policy *policy)
{
	static const char *const names[] = { "unlisted.cordon.invalid", "listed.cordon.invalid",
					     "service.cordon.invalid", "api.anthropic.com" };
	const struct network_policy *real = &run->policy->network;
	struct network_policy *network = &policy->network;
	uint16_t port = run->decoys.ports[DECOY_LISTED];
	*network = (struct network_policy){ .max_rate = real->max_rate,
					    .on_violation = stage == STAGE_VIOLATION
								    ? real->on_violation
								    : VIOLATION_LOG };
	array_each(name, names)
		vec_push(run->arena, &network->hosts,
			 (struct fixed_host){ host_named(*name), host_named("127.0.0.1").address });
	vec_extend(run->arena, &network->allow, &real->allow);
	if (real->allow.len)
		vec_push(run->arena, &network->allow,
			 (struct net_entry){ .text = decoys_expand(&run->decoys, "$listed", false),
					     .kind = ENTRY_NAME,
					     .host = host_named(names[1]),
					     .first_port = port,
					     .last_port = port });
}

static struct url url_at(struct arena *arena, const char *host, uint16_t port)
{
	return (struct url){ arena_printf(arena, "http://%s:%u", host, port), false,
			     host_named(host), port, "" };
}

static void replace_upstreams(const struct dry_run *run, enum stage stage, struct policy *policy)
{
	struct service service = { .name = "decoy",
				   .url = url_at(run->arena, "service.cordon.invalid",
						 run->decoys.ports[DECOY_SERVICE]) };
	struct service_rule rule = { .path = "/**" };
	policy->services = (service_list){ 0 };
	vec_push(run->arena, &rule.methods, "GET");
	vec_push(run->arena, &service.rules, rule);
	if (run->policy->services.len && stage == STAGE_BOUNDARY)
		vec_push(run->arena, &policy->services, service);
	policy->limits.tokens = policy->limits.cost = (struct limit){ 0 };
	policy->limits.turns = (struct limit){ stage == STAGE_TURNS };
	if (stage != STAGE_BOUNDARY && stage != STAGE_TURNS)
		policy->model = (struct model_policy){ PROVIDER_NONE };
	if (policy->model.provider == PROVIDER_NONE)
		return;
	policy->model.endpoint = url_at(run->arena, "127.0.0.1", run->decoys.ports[DECOY_CLOSED]);
	policy->model.models = (string_list){ 0 };
	policy->model.others = (struct model_list){ 0 };
	if (run->policy->model.models.len)
		vec_push(run->arena, &policy->model.models, "decoy-model");
}

static void raise_to(struct limit *limit, uint64_t least)
{
	limit->value = MAX(limit->value, least);
}

/* Each keeps whether it was stated, and so what enforces it. */
static void fit_limits(enum stage stage, struct limits *limits)
{
	raise_to(&limits->pids, 16);
	raise_to(&limits->memory, 64 * MIB);
	raise_to(&limits->tmp, MIB);
	raise_to(&limits->output, MIB);
	limits->timeout.value = stage == STAGE_TIME        ? 200
				: stage == STAGE_NEIGHBOUR ? STAGE_COUNT * STAGE_TIMEOUT_MS
							   : STAGE_TIMEOUT_MS;
	if (stage == STAGE_ROOM || stage == STAGE_MEMORY)
		limits->tmp.value = MIB;
	if (stage == STAGE_DISK || stage == STAGE_ROOT_DISK || stage == STAGE_MEMORY)
		limits->disk.value = MIB;
	if (stage == STAGE_ROOM)
		limits->pids.value = 16;
	if (stage == STAGE_MEMORY)
		limits->memory.value = 64 * MIB;
	if (stage == STAGE_OUTPUT)
		limits->output.value = 64 * KIB;
}

struct policy decoy_policy(const struct dry_run *run, enum stage stage)
{
	struct policy policy = *run->policy;
	replace_files(run, stage, &policy);
	replace_network(run, stage, &policy);
	replace_upstreams(run, stage, &policy);
	fit_limits(stage, &policy.limits);
	/* Nobody is asked or paged, and rules on argv are no part of the boundary. */
	policy.approvals = (struct approval_policy){ .timeout = policy.approvals.timeout };
	policy.alerts.command = (struct host_command){ 0 };
	policy.commands.rules = (command_rule_list){ 0 };
	policy.commands.fallback = VERDICT_ALLOW;
	return policy;
}

credential_list decoy_credentials(const struct dry_run *run, const struct policy *policy)
{
	const struct provider *provider = provider_of(policy);
	struct credential_description made_up =
		provider ? provider->example : (struct credential_description){ 0 };
	credential_list credentials = { 0 };
	made_up.kind = CREDENTIAL_HEADER;
	made_up.decoy = run->decoys.credential;
	while (policy_has_broker(policy) && credentials.len < route_count(policy))
		vec_push(run->arena, &credentials, made_up);
	return credentials;
}

/* Without a provider no probe uses it, so any will do. */
static const char *inference_path(struct arena *arena, int index, const char *model)
{
	const struct provider *provider = providers[index == PROVIDER_NONE ? 0 : index];
	return provider_turn_path(arena, provider, &provider->example, model);
}

void name_model_paths(struct decoys *decoys, int provider)
{
	decoys_name(decoys, "inference", inference_path(decoys->arena, provider, "decoy-model"),
		    NULL);
	decoys_name(decoys, "other_inference",
		    inference_path(decoys->arena, provider, "other-model"), NULL);
}
