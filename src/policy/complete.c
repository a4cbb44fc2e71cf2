/* Checks that span several keys, and defaults that follow from other keys. */
#include "base/path.h"
#include "base/text.h"
#include "policy/decide.h"
#include "policy/keys.h"

static int check_place(const char *at, const char *remedy, struct error *err)
{
	static const char *const whole[] = { "/proc", "/dev", "/sys", "/etc/cordon" };
	static const char *const itself[] = { "/",    "/usr",   "/etc",  "/bin", "/sbin",
					      "/lib", "/lib64", "/home", "/var", SANDBOX_HOME };
	bool taken = false;
	array_each(path, whole)
		taken |= path_within(*path, at) != NULL;
	array_each(path, itself)
		taken |= text_equal(*path, at);
	const char *in_shared_memory = path_within("/dev/shm", at);
	if (taken && !(in_shared_memory && *in_shared_memory))
		return fail(err, "%s is the sandbox's own, so nothing can be mounted there; %s", at,
			    remedy);
	return 0;
}

static int complete_workspace(struct arena *arena, const struct node *root, struct policy *policy,
			      struct error *err)
{
	const struct node *path = policy_node(root, "workspace.path");

	if (policy->workspace.mode == WORKSPACE_EMPTY) {
		if (path)
			return fail_at(path, err,
				       "workspace.path has no use when the mode is empty");
		if (!policy->workspace.at)
			policy->workspace.at = "/workspace";
	} else {
		if (!policy->workspace.path)
			policy->workspace.path = path_current(arena);
		if (!policy->workspace.at)
			policy->workspace.at = policy->workspace.path;
	}
	return check_place(policy->workspace.at,
			   "work in a project's folder (-w DIR), or give workspace.at another path",
			   err);
}

static int check_mounts(const struct policy *policy, struct error *err)
{
	vec_each(mount, &policy->mounts) {
		if (check_place(mount->at, "give the mount another place, as in PATH:/mnt/name",
				err) < 0)
			return node_blame(mount->grant.source, err);
		if (text_equal(mount->at, policy->workspace.at))
			return fail_at(mount->grant.source, err, "the workspace is already at %s",
				       mount->at);
		for (const struct mount *earlier = policy->mounts.at; earlier < mount; earlier++)
			if (text_equal(earlier->at, mount->at))
				return fail_at(mount->grant.source, err, "two mounts are at %s",
					       mount->at);
	}
	return 0;
}

static int check_development(const struct node *root, const struct policy *policy,
			     struct error *err)
{
	if (policy->image.digest && policy->toolchains.kinds && !policy->toolchains.is_auto)
		return fail_at(policy_node(root, "toolchains"), err,
			       "toolchains need the host's own libraries, so they cannot go with "
			       "an image");
	if (policy->cache && !policy->workspace.path)
		return fail_at(policy_node(root, "cache"), err,
			       "a cache belongs to a project, and an empty workspace is none");
	if (policy->cache && policy_works_on_copies(policy))
		return fail_at(policy_node(root, "cache"), err,
			       "a cache is a folder of this machine, and %s shares none; put the "
			       "packages in the image",
			       policy_copier(policy));
	return 0;
}

int policy_complete(struct arena *arena, const struct node *root, struct policy *policy,
		    struct error *err)
{
	if (complete_workspace(arena, root, policy, err) < 0 || check_mounts(policy, err) < 0 ||
	    check_capability_names(policy, err) < 0 || check_development(root, policy, err) < 0 ||
	    complete_services(arena, root, policy, err) < 0 ||
	    complete_agent(arena, root, policy, err) < 0 ||
	    complete_peers(arena, root, policy, err) < 0)
		return -1;
	if (policy->limits.cost.value && check_priced(policy, "limits.cost", err) < 0)
		return node_blame(policy_node(root, "limits.cost"), err);
	policy->trust_is_stated = policy_node(root, "trust") || policy->agent.is_stated;
	const struct node *keys = policy_node(root, "image.keys");
	if (keys && !policy->image.keys.len)
		return fail_at(keys, err,
			       "image.keys lists no key, so no signature could be checked; add "
			       "one, or remove image.keys");
	if (!policy_node(root, "commands.builtin"))
		policy->commands.builtin = policy->trust != TRUST_TRUSTED;
	const struct node *never_touch = policy_node(root, "task.never_touch");
	if (never_touch)
		vec_each(item, &never_touch->items)
			if (check_never_reached(arena, "task.never_touch", *item, policy,
						&policy->network.allow, err) < 0 ||
			    check_never_reached(arena, "task.never_touch", *item, policy,
						&policy->setup.allow, err) < 0 ||
			    check_never_touch(arena, *item, policy, err) < 0)
				return -1;
	return 0;
}

int policy_move_workspace(struct arena *arena, struct policy *policy, const char *path,
			  struct error *err)
{
	const struct node *never_touch = policy_node(policy->document, "task.never_touch");
	if (policy->workspace.path && text_equal(policy->workspace.at, policy->workspace.path))
		policy->workspace.at = path;
	policy->workspace.path = path;
	policy->workspace.mode = WORKSPACE_STAGED;
	if (check_place(policy->workspace.at, "name a project's folder", err) < 0 ||
	    check_mounts(policy, err) < 0)
		return -1;
	if (never_touch)
		vec_each(item, &never_touch->items)
			if (check_never_touch(arena, *item, policy, err) < 0)
				return -1;
	return 0;
}

int policy_narrow_to_setup(struct arena *arena, struct policy *policy, bool asks, struct error *err)
{
	if (policy->runtime_traits->has_one_user)
		return fail(err,
			    "set-up needs a writable root, which %s lacks; add --runtime runsc",
			    policy->runtime);
	if (asks && !policy->approvals.enabled)
		return fail(err, "each step of set-up needs approval, and approvals.enabled is "
				 "false; pass --yes to run them unasked");
	policy->network.allow = policy->setup.allow;
	policy->network.is_of_setup = true;
	policy->network.publish = (published_port_list){ 0 };
	policy->home = NULL;
	policy->cache = false;
	policy->peers = (peer_list){ 0 };
	policy->self = (struct peer){ 0 };
	policy->model = (struct model_policy){ PROVIDER_NONE };
	policy->services = (service_list){ 0 };
	policy->setup.is_running = true;
	policy->image.writable = true;
	policy->user = "root";
	if (policy->workspace.path)
		policy->workspace.mode = WORKSPACE_STAGED;
	vec_each(mount, &policy->mounts)
		mount->write = mount->is_private = false;
	policy->capabilities = (capability_list){ 0 };
	policy->commands = (struct command_policy){ asks ? VERDICT_ASK : VERDICT_ALLOW,
						    .timeout = policy->commands.timeout };
	return 0;
}

bool policy_occupies(const struct policy *policy, const char *at)
{
	return vec_any(mount, &policy->mounts, text_equal(mount->at, at)) ||
	       text_equal(policy->workspace.at, at);
}

const struct mount *policy_first_expiry(const struct policy *policy)
{
	const struct mount *first = NULL;
	vec_each(mount, &policy->mounts)
		if (mount->grant.until && (!first || mount->grant.until < first->grant.until))
			first = mount;
	return first;
}
