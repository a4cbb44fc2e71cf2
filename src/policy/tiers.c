/* Trust sets the weakest tier, and a runtime counts for the tier that it really gives. */
#include "base/text.h"
#include "base/tool.h"
#include "policy/keys.h"

static const enum tier weakest[] = {
	[TRUST_TRUSTED] = TIER_CONTAINER,
	[TRUST_REVIEWED] = TIER_CONTAINER,
	[TRUST_GENERATED] = TIER_GVISOR,
	[TRUST_REGULATED] = TIER_CONFIDENTIAL,
};

enum tier weakest_tier(int trust)
{
	return weakest[trust];
}

const struct runtime_traits *runtime_traits_named(runtime_table table, const char *name)
{
	for (; *table; table++) {
		if (!text_starts(name, (*table)->name))
			continue;
		const char *rest = name + strlen((*table)->name);
		if ((*table)->has_variants ? *rest == ':' && is_plain_name(rest + 1) : !*rest)
			return *table;
	}
	return NULL;
}

const char *runtime_names(struct arena *arena, runtime_table table, const char *quote,
			  const char *conjunction)
{
	auto_buf struct buf list = { 0 };
	for (; *table; table++) {
		if (list.len)
			buf_printf(&list, table[1] ? ", " : " %s ", conjunction);
		buf_printf(&list, "%s%s%s%s", quote, (*table)->name,
			   (*table)->has_variants ? ":NAME" : "", quote);
	}
	return arena_strdup(arena, buf_text(&list));
}

static const struct runtime_traits *default_runtime(runtime_table table,
						    const struct policy *policy)
{
	auto_arena struct arena arena = { 0 };
	int tier = policy->tier == TIER_CONFIDENTIAL ? TIER_GVISOR : policy->tier;
	for (; *table; table++)
		if ((int)(*table)->tier == tier &&
		    (!(*table)->is_default_only_if_installed ||
		     (!policy->host && tool_find(&arena, (*table)->name))))
			return *table;
	return NULL;
}

static const struct runtime_traits *find_runtime(runtime_table table, const struct policy *policy,
						 const struct node *root, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const struct node *stated = node_get(root, "runtime");
	const struct runtime_traits *runtime = stated ? runtime_traits_named(table, policy->runtime)
						      : default_runtime(table, policy);
	if (runtime)
		return runtime;
	error_format(err, 0,
		     "the runtime '%s' is not supported by this version of cordon; it has %s",
		     policy->runtime, runtime_names(&arena, table, "", "and"));
	node_blame(stated, err);
	return NULL;
}

/* An engine runs the work under this machine's user id, which there may be someone else's. */
static int check_host(const struct node *root, const struct policy *policy, struct error *err)
{
	if (policy->host && policy->runtime_traits->has_variants)
		return fail_at(
			node_get(root, "runtime"), err,
			"%s cannot go with `host`; use --tier gvisor or --tier microvm there",
			policy->runtime);
	return 0;
}

static int check_confidential(const struct node *root, const struct policy *policy,
			      struct error *err)
{
	const struct node *choice =
		node_get(root, "tier") ? node_get(root, "tier") : node_get(root, "trust");
	const char *missing = policy->host ? attestation_missing_key(&policy->attestation) : "host";
	if (policy->tier != TIER_CONFIDENTIAL)
		return 0;
	if (missing && !choice)
		return fail(err,
			    "the earlier run had the confidential tier, which needs %s; pass the "
			    "same policy again",
			    missing);
	if (missing)
		return fail_at(choice, err,
			       "%sthe confidential tier needs %s, since it is a virtual machine "
			       "elsewhere that has to prove itself; no weaker tier stands in",
			       policy->trust == TRUST_REGULATED ? "trust is 'regulated', and " : "",
			       missing);
	if (policy->runtime_traits->tier < TIER_GVISOR)
		return fail_at(
			node_get(root, "runtime"), err,
			"the confidential tier needs gVisor or a microVM within that machine, "
			"and %s is weaker",
			policy->runtime);
	return 0;
}

static int check_copies(const struct node *root, const struct policy *policy, struct error *err)
{
	const struct node *choice =
		node_get(root, "runtime") ? node_get(root, "runtime") : node_get(root, "tier");
	const char *what = policy_copier(policy);
	choice = policy->host                              ? node_get(root, "host")
		 : policy->runtime_traits->works_on_copies ? choice
							   : policy_node(root, "image.writable");
	if (policy->image.writable && policy->runtime_traits->has_one_user)
		return fail_at(policy_node(root, "image.writable"), err,
			       "%s has no writable root; use --tier gvisor or --tier microvm",
			       policy->runtime);
	if (policy->workspace.mode == WORKSPACE_DIRECT)
		return fail_at(
			policy_node(root, "workspace.mode"), err,
			"%s shares no folder with this machine, so the workspace cannot be direct; "
			"use --synced or --staged",
			what);
	vec_each(mount, &policy->mounts)
		if (mount->write)
			return fail_at(mount->grant.source, err,
				       "%s shares no folder with this machine, so %s cannot be "
				       "writable; mount it "
				       "read-only or :private, or put it in the workspace",
				       what, mount->path);
	if (policy->runtime_traits->needs_kernel &&
	    (!policy->image.digest || !policy->image.kernel))
		return fail_at(
			choice, err,
			"%s needs image.digest and image.kernel; `cordon-setup microvm` prepares "
			"both, as does `make microvm` in a checkout, "
			"or see `cordon image import --help`",
			policy->runtime);
	if (!policy->image.digest)
		return fail_at(
			choice, err,
			"%s needs an image; `docker save NAME | cordon image import -` prints the "
			"digest to give to --image",
			what);
	return 0;
}

static int refuse_weaker(const struct node *root, const struct node *choice,
			 const struct policy *policy, int given, struct error *err)
{
	if (policy->trust == TRUST_REGULATED)
		return fail_at(choice, err, "trust 'regulated' needs the confidential tier, not %s",
			       tier_names[given]);
	return fail_at(choice, err,
		       "trust '%s'%s needs at least the %s tier, not %s; if the work may share the "
		       "host's kernel, use --trust reviewed",
		       trust_names[policy->trust],
		       node_get(root, "trust") ? "" : ", which is this command's default,",
		       tier_names[weakest[policy->trust]], tier_names[given]);
}

int complete_tier(runtime_table runtimes, const struct node *root, struct policy *policy,
		  struct error *err)
{
	const struct node *tier = node_get(root, "tier"), *stated = node_get(root, "runtime");
	int needed = (int)weakest[policy->trust];
	if (tier && policy->tier < needed)
		return refuse_weaker(root, tier, policy, policy->tier, err);
	policy->tier = tier ? policy->tier : needed;
	const struct runtime_traits *runtime = find_runtime(runtimes, policy, root, err);
	if (!runtime)
		return -1;
	/* The launch finds a variant's tier, and refuses one that is weaker than the policy's. */
	bool is_known = !runtime->has_variants && policy->tier != TIER_CONFIDENTIAL;
	policy->runtime_traits = runtime;
	policy->runtime = stated ? policy->runtime : runtime->name;
	if (is_known && (int)runtime->tier < needed)
		return refuse_weaker(root, stated, policy, (int)runtime->tier, err);
	if (is_known && tier && (int)runtime->tier != policy->tier)
		return fail_at(
			stated, err,
			"the runtime %s gives the %s tier, not %s; if that will do, add --tier %s",
			policy->runtime, tier_names[runtime->tier], tier_names[policy->tier],
			tier_names[runtime->tier]);
	policy->tier = is_known ? (int)runtime->tier : policy->tier;
	if (check_host(root, policy, err) < 0 || check_confidential(root, policy, err) < 0)
		return -1;
	if (policy->workspace.mode == WORKSPACE_UNSTATED)
		policy->workspace.mode = runtime->is_jail_only && !policy->agent.is_stated
						 ? WORKSPACE_SYNCED
						 : WORKSPACE_STAGED;
	return policy_works_on_copies(policy) ? check_copies(root, policy, err) : 0;
}
