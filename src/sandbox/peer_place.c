/* A peer's own policy, made from the main one, and its place on the network. */
#include "base/text.h"
#include "runtime/runtime.h"
#include "sandbox/peers.h"

enum {
	/* The main supervisor ends it. Its own deadline is for one that cannot. */
	SPARE_TIME_MS = 60000
};

static struct limit choose_limit(struct limit own, struct limit inherited)
{
	return own.value ? own : inherited;
}

static bool is_for_commands(const struct policy *policy, const char *name)
{
	static const char *const built_in[] = {
		CAPABILITY_COMMAND,        CAPABILITY_DESTRUCTIVE, CAPABILITY_EXTERNAL_WRITE,
		CAPABILITY_SENSITIVE_READ, CAPABILITY_PRODUCTION,  CAPABILITY_OPAQUE
	};
	return array_any(one, built_in, text_equal(*one, name)) ||
	       vec_any(rule, &policy->commands.rules,
		       rule->capability && text_equal(rule->capability, name));
}

/* Only what is named here is inherited, so a new kind of grant never is by accident. */
static struct policy policy_of(struct arena *arena, const struct policy *main,
			       const struct peer *peer)
{
	struct policy own = {
		.version = main->version,
		.trust = main->trust,
		.tier = main->tier,
		.runtime = main->runtime,
		.host = main->host,
		.attestation = main->attestation,
		.image = main->image,
		.user = peer->user,
		.cwd = peer->cwd,
		.workspace = { .mode = WORKSPACE_EMPTY,
			       .hide = main->workspace.hide,
			       .protect = main->workspace.protect },
		.mounts = peer->mounts,
		.env = peer->env,
		.limits = { .timeout.value = main->limits.timeout.value + SPARE_TIME_MS,
			    .cpus = choose_limit(peer->limits.cpus, main->limits.cpus),
			    .pids = choose_limit(peer->limits.pids, main->limits.pids),
			    .memory = choose_limit(peer->limits.memory, main->limits.memory),
			    .tmp = choose_limit(peer->limits.tmp, main->limits.tmp),
			    .disk = choose_limit(peer->limits.disk, main->limits.disk),
			    .cache = main->limits.cache,
			    .input = main->limits.input,
			    .output = main->limits.output },
		.network = { .allow = peer->allow,
			     .deny = main->network.deny,
			     .max_rate = main->network.max_rate,
			     .hosts = main->network.hosts,
			     .on_violation = main->network.on_violation },
		.self = { .name = peer->name,
			  .hostname = peer->hostname,
			  .argv = peer->argv,
			  .ready = peer->ready,
			  .ready_timeout = peer->ready_timeout },
		.model.provider = PROVIDER_NONE,
		.commands = main->commands,
		.approvals = main->approvals,
		.alerts = main->alerts,
		.agent = { .kind = AGENT_UNSTATED, .monitor.on_flag = ON_FLAG_UNSTATED },
	};
	own.image.digest = peer->image;
	own.image.writable = peer->writable;
	own.image.folders = peer->folders;
	if (peer->allow.len)
		own.network.parent_proxy = main->network.parent_proxy;
	vec_each(capability, &main->capabilities)
		if (is_for_commands(main, capability->name))
			vec_push(arena, &own.capabilities, *capability);
	return own;
}

/* A default that was written out would count as stated, and nothing weaker could enforce it. */
static json_t *describe_policy(const struct policy *own)
{
	json_t *shown = policy_to_json(own), *limits = json_object_get(shown, "limits");
	if (!own->limits.memory.stated)
		json_object_del(limits, "memory");
	if (!own->limits.cpus.stated)
		json_object_del(limits, "cpus");
	return shown;
}

static void put_base(json_t *bases, const char *key, const struct host_command *command)
{
	const char *base = command->argv.len ? command->source->origin->base : NULL;
	if (base)
		json_put_bytes(bases, key, base, strlen(base));
}

json_t *place_describe(const struct context *context, size_t member, const char *id,
		       struct error *err)
{
	const struct peer *peer = member_at(context->policy, member);
	struct policy own = policy_of(context->arena, context->policy, peer);
	struct membership membership = membership_of(context->arena, context->policy, member);
	if (own.network.parent_proxy.user)
		return fail_null(err, "its `allow` would go through network.parent_proxy, whose "
				      "password no peer gets; use a proxy that needs none");
	json_t *names = json_array(), *bases = json_object();
	vec_each(name, &membership.names)
		json_push(names, json_pack("{sssI}", "name", name->name, "member",
					   (json_int_t)name->member));
	put_base(bases, "approvals", &own.approvals.command);
	put_base(bases, "alerts", &own.alerts.command);
	return json_pack("{sssssIsIsbsososo}", "id", id, "run", context->run.id, "own",
			 (json_int_t)member, "reaches", (json_int_t)membership.reaches, "once",
			 peer->once, "names", names, "bases", bases, "policy",
			 describe_policy(&own));
}

int place_read(struct arena *arena, const json_t *place, struct policy *policy,
	       struct membership *membership, struct error *err)
{
	struct policy_source source = { 0 };
	*membership = (struct membership){ .own = (size_t)json_get_int(place, "own"),
					   .has_peers = true,
					   .reaches = (uint64_t)json_get_int(place, "reaches"),
					   .run = json_get_text(place, "run"),
					   .once = json_get_bool(place, "once") };
	json_each(name, json_object_get(place, "names"))
		vec_push(arena, &membership->names,
			 (struct member_name){ json_get_text(name, "name"),
					       (size_t)json_get_int(name, "member") });
	json_each_member(key, value, json_object_get(place, "policy")) {
		auto_buf struct buf text = { 0 };
		policy_add_yaml(&text, value);
		vec_push(arena, &source.overrides,
			 (struct override){
				 OVERRIDE_SET, "its policy", "",
				 arena_printf(arena, "%s=%s", key, buf_text(&text)),
				 json_get_path(arena, json_object_get(place, "bases"), key) });
	}
	int status = policy_load(arena, all_runtimes, &source, policy, err);
	policy->is_of_peer = true;
	return status;
}
