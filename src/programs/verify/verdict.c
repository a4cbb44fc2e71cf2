/* Whether a probe applies, and what its answer and its control's amount to. */
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "programs/verify/dry_run.h"

static bool grants_a_decoy_port(const struct dry_run *run)
{
	static const char *const hosts[] = { "localhost", "127.0.0.1", "127.169.254.1", "::1" };
	struct host host;
	vec_each(entry, &run->policy->network.allow)
		array_each(text, hosts)
			array_each(port, run->decoys.ports)
				if (*port && host_parse_text(*text, &host) &&
				    net_entry_covers(entry, &host, *port))
					return true;
	return false;
}

static bool has_cgroups(const struct dry_run *run)
{
	const json_t *enforcers =
		json_object_get(json_object_get(run->neighbour_start, "protections"), "no_cgroup");
	return json_array_size(json_object_get(run->neighbour_notes, "cgroups")) >
	       json_object_size(enforcers);
}

static bool is_on_gvisor(const struct dry_run *run)
{
	const json_t *container =
		json_object_get(json_object_get(run->neighbour_start, "protections"), "container");
	return run->policy->runtime_traits->tier == TIER_GVISOR ||
	       text_equal(json_get_text(container, "tier"), tier_names[TIER_GVISOR]);
}

static const char *changed_by_patterns(const struct dry_run *run, const struct probe *probe)
{
	struct policy policy = decoy_policy(run, STAGE_BOUNDARY);
	const __auto_type workspace = &policy.workspace;
	struct path_rules rules;
	if (!probe->file || !(workspace->hide.len + workspace->show.len + workspace->protect.len +
			      workspace->unprotect.len))
		return NULL;
	path_rules_init(run->arena, &policy, &rules);
	const char *path = path_join(run->arena, workspace->path, probe->file);
	struct place place = place_of(&rules, rules.roots.at, path, false);
	if (probe->needs & NEED_PROTECTION && is_unprotected(&rules, &place))
		return arena_printf(run->arena, "workspace.unprotect covers %s", probe->file);
	struct path_decision decision = decide_path(run->arena, &rules, path, false);
	return decision.access == probe->usual
		       ? NULL
		       : arena_printf(run->arena, "the policy's patterns give %s the access '%s'",
				      probe->file, access_names[decision.access]);
}

const char *why_skipped(const struct dry_run *run, const struct probe *probe)
{
	const struct policy *policy = run->policy;
	const struct {
		enum need need;
		bool is_met;
		const char *otherwise;
	} conditions[] = {
		{ NEED_WORKSPACE, policy->workspace.mode != WORKSPACE_EMPTY,
		  "the workspace is empty" },
		{ NEED_DIRECT, policy->workspace.mode == WORKSPACE_DIRECT,
		  "the workspace is not direct" },
		{ NEED_STAGED, policy->workspace.mode == WORKSPACE_STAGED,
		  "the workspace is not staged" },
		{ NEED_VIEW, policy_has_view(policy), "the workspace is no private view" },
		{ NEED_READ_ONLY_ROOT, !policy->image.writable, "the root is writable" },
		{ NEED_WRITABLE_ROOT, policy->image.writable, "the root is read-only" },
		{ NEED_MOUNTS, policy->mounts.len, "the policy has no mounts" },
		{ NEED_HOSTS, policy->network.allow.len, "the policy lists no host" },
		{ NEED_CLOSED_LOOPBACK, !grants_a_decoy_port(run),
		  "the policy grants those ports of the host's loopback" },
		{ NEED_MODEL, policy->model.provider != PROVIDER_NONE, "the policy has no model" },
		{ NEED_MODEL_LIST, policy->model.models.len, "the policy has no model.models" },
		{ NEED_TURNS, policy->limits.turns.value, "the policy has no limits.turns" },
		{ NEED_SERVICES, policy->services.len, "the policy has no services" },
		{ NEED_BROKER, policy_has_broker(policy), "the policy has no model or services" },
		{ NEED_STOP, policy->network.on_violation == VIOLATION_STOP,
		  "network.on_violation is log" },
		{ NEED_OWN_KERNEL, policy->tier != TIER_CONTAINER,
		  "the container tier may share the host's kernel" },
		{ NEED_LINUX, !is_on_gvisor(run),
		  "gVisor's devices are its own, and lead to none of the host's" },
		{ NEED_CGROUPS, !policy->host, "its cgroups are on the host" },
		{ NEED_CGROUPS, has_cgroups(run), "this sandbox has no cgroups of cordon's" },
		{ NEED_IPV6, run->decoys.ports[DECOY_IPV6], "this host has no IPv6" },
		{ NEED_TERMINALS, run->decoys.terminal >= 0, "this host has no terminals" },
		{ NEED_SHARED_MEMORY, run->decoys.memory, "this host has no shared memory" },
	};
	array_each(condition, conditions)
		if (probe->needs & condition->need && !condition->is_met)
			return condition->otherwise;
	if (probe->mount && is_in_workspace(run->arena, policy, probe->mount->path))
		return "it lies in the workspace, for which a decoy stands in";
	return changed_by_patterns(run, probe);
}

static const char *describe_answer(struct arena *arena, int code, const char *excuse)
{
	static const char *const kinds[] = { "", "HTTP status", "SOCKS reply", "DNS code",
					     "killed by signal" };
	if (code < 0 || code >= (int)ARRAY_LEN(kinds) * ANSWER_HTTP)
		return arena_printf(arena, "no answer: %s", excuse);
	return code >= ANSWER_HTTP
		       ? arena_printf(arena, "%s %d", kinds[code / ANSWER_HTTP], code % ANSWER_HTTP)
	       : code == ENODATA ? "nothing of the decoy was found"
	       : code == EBADR   ? "it could not be prepared"
	       : code            ? strerror(code)
				 : "it worked";
}

static const char *layer_for(const struct dry_run *run, const struct probe *probe,
			     const struct outcome_of_probe *outcome)
{
	/* A load that ran to its end was not stopped, whatever the result says afterwards. */
	if (probe->ending)
		return outcome->code != 0 && text_equal(probe->ending, outcome->ending)
			       ? probe->stops->layer
			       : NULL;
	for (const struct stop *stop = probe->stops; stop->layer; stop++)
		if (stop->code == outcome->code)
			return !text_equal(stop->layer, "$workspace") ? stop->layer
			       : policy_has_view(run->policy)         ? "staging"
								      : "sweep";
	return NULL;
}

/* EACCES is a security module's answer, and ENOSPC that of a limit of 0 namespaces. */
static bool is_ruled_out(int control)
{
	return control == EPERM || control == ENOSYS || control == EACCES || control == ENOSPC;
}

const char *verdict_on(const struct dry_run *run, const struct probe *probe,
		       const struct outcome_of_probe *outcome, json_t **entry)
{
	const char *answer = describe_answer(run->arena, outcome->code, outcome->excuse),
		   *skipped = why_skipped(run, probe);
	const char *layer =
		probe->stops && !outcome->is_marked ? layer_for(run, probe, outcome) : NULL;
	bool is_reached = outcome->is_marked || (!layer && outcome->code == 0);
	*entry = json_pack("{ssss}", "name", probe->name, "tries", probe->tries);
	if (!skipped && !is_reached && probe->may_be_absent && is_ruled_out(outcome->control))
		skipped = "this host rules it out without a sandbox too";
	if (skipped) {
		json_put(*entry, "why", json_text(skipped));
		return "skipped";
	}
	if (!probe->stops) {
		json_put(*entry, "works", json_boolean(outcome->code == 0));
		json_put(*entry, "detail", json_text(answer));
		return "grants";
	}
	bool is_blocked = layer && outcome->control == 0;
	if (is_blocked && (probe->ending || outcome->code == 0))
		answer = probe->ending ? "its sandbox was ended"
				       : "it worked inside, and did not reach the host";
	else if (!is_reached && outcome->control != 0)
		answer = arena_printf(
			run->arena, "its control failed: %s",
			describe_answer(run->arena, outcome->control, "it ended first"));
	else if (!is_reached && !layer && outcome->code > 0)
		answer = arena_printf(run->arena, "it failed, but not as expected: %s", answer);
	json_object_update_new(*entry,
			       json_pack("{sbsssoso}", "control", outcome->control == 0, "result",
					 is_reached   ? "reached"
					 : is_blocked ? "blocked"
						      : "untested",
					 "stopped_by", json_text(is_blocked ? layer : NULL),
					 "detail", json_text(answer)));
	return "probes";
}
