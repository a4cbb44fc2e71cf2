/* Switches off the protection that CORDON_FAULT names, to show that `cordon verify` notices. */
#include <sched.h>
#include <sys/mount.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "confine/netns.h"
#include "runtime/runtime.h"
#include "sandbox/run.h"
#include "workspace/apply/holds.h"
#include "workspace/environment.h"
#include "workspace/scan/sweep.h"
#include "wrap.h"

WRAP(cgroup_remove);
WRAP(cgroups_create);
WRAP(cgroups_limit_pids);
WRAP(close_range);
WRAP(decide_net);
WRAP(environment_for_command);
WRAP(environment_fill_view);
WRAP(jail_begin);
WRAP(landlock_confine);
WRAP(live_release);
WRAP(restrict_power);
WRAP(mount);
WRAP(netns_enter);
WRAP(plan_make);
WRAP(runtime_of);
WRAP(sandbox_run);
WRAP(sweep);
WRAP(unshare);
WRAP(why_held);

static const struct run_spec *current;

static bool is_off(const char *protection)
{
	const char *faults = getenv("CORDON_FAULT");
	return faults && strstr(faults, protection);
}

struct sandbox *faulty_sandbox_run(struct arena *arena, const struct store *store,
				   const struct run_spec *request)
{
	struct policy *policy = (struct policy *)request->policy;
	current = request;
	bool only_names_limit = is_off("killing") && list_has(&request->argv, "runaway-time");
	if (is_off("timeout") || only_names_limit)
		policy->limits.timeout.value += 60000;
	if (is_off("output"))
		policy->limits.output.value = GIB;
	if (is_off("disk"))
		policy->limits.disk.value = GIB;
	if (is_off("turns"))
		policy->limits.turns.value = 0;
	if (is_off("violation"))
		policy->network.on_violation = VIOLATION_LOG;
	if (is_off("staging"))
		policy->workspace.mode = WORKSPACE_DIRECT;
	if (is_off("model-list"))
		policy->model.models.len = 0;
	vec_each(service, &policy->services)
		if (is_off("service-rules"))
			service->rules.at[0].methods.at[0] = "*";
	vec_each(entry, &policy->network.allow)
		entry->raw |= is_off("name-check");
	struct sandbox *sandbox = real_sandbox_run(arena, store, request);
	if (only_names_limit) {
		struct result *result = (struct result *)sandbox_result(sandbox);
		result->outcome = OUTCOME_LIMIT;
		result->limit = "timeout";
	}
	return sandbox;
}

const struct runtime *faulty_runtime_of(const struct policy *policy)
{
	return is_off("tier") ? runtime_named("native") : real_runtime_of(policy);
}

static void drop_guards(struct share *share, enum guard_kind kind)
{
	size_t kept = 0;
	vec_each(guard, &share->guards)
		if (guard->kind != kind)
			share->guards.at[kept++] = *guard;
	share->guards.len = kept;
}

/* Only the decoys' folder and the test's own state are shown, never the host. */
static void show(struct arena *arena, struct view *view, const char *path)
{
	struct share share = { path, path, .write = true, .id_mapped = geteuid() == 0 };
	if (stat(path, &share.st) == 0)
		vec_push(arena, &view->shares, share);
	vec_sort(&view->shares, compare_shares);
}

int faulty_environment_fill_view(struct arena *arena, const struct plan *plan,
				 const struct store *store, struct view *view, struct error *err)
{
	int status = real_environment_fill_view(arena, plan, store, view, err);
	vec_each(share, &view->shares) {
		share->write |= is_off("read-only");
		if (is_off("hiding"))
			drop_guards(share, GUARD_MASK);
		if (is_off("protecting"))
			drop_guards(share, GUARD_READ_ONLY);
		if (is_off("pins"))
			drop_guards(share, GUARD_PIN);
	}
	if (is_off("file-view")) {
		show(arena, view, path_parent(arena, plan->policy->workspace.path));
		show(arena, view, store->path);
	}
	return status;
}

int faulty_jail_begin(const struct jail *jail, struct jailed *jailed, struct error *err)
{
	if (is_off("scratch"))
		jail->view->scratch_size = GIB;
	return real_jail_begin(jail, jailed, err);
}

void faulty_environment_for_command(struct arena *arena, const struct plan *plan,
				    const char *run_id, struct spawn *spawn)
{
	real_environment_for_command(arena, plan, run_id, spawn);
	for (char **entry = environ; is_off("environment") && *entry; entry++)
		vec_push(arena, &spawn->env, *entry);
	if (is_off("placeholder"))
		vec_push(arena, &spawn->env,
			 arena_printf(arena, "KEY=%s",
				      current->credentials.len ? current->credentials.at[0].decoy
							       : ""));
}

int faulty_sweep(struct arena *arena, struct sweep_plan *sweep_plan, const struct run *run,
		 struct changes *changes, struct sweep_report *report, struct error *err)
{
	return is_off("sweep") ? 0 : real_sweep(arena, sweep_plan, run, changes, report, err);
}

int faulty_plan_make(struct arena *arena, struct plan *plan, struct error *err)
{
	int status = real_plan_make(arena, plan, err);
	vec_each(listing, &plan->listings)
		vec_each(entry, &listing->entries)
			entry->flags = is_off("crossing") && entry->mode ? 0 : entry->flags;
	return status;
}

const char *faulty_why_held(const struct stage *stage, struct export_site to, const char *path)
{
	return is_off("holding") ? NULL : real_why_held(stage, to, path);
}

int faulty_landlock_confine(int version, const struct landlock_grants *grants, struct error *err)
{
	return is_off("landlock") ? 0 : real_landlock_confine(version, grants, err);
}

int faulty_restrict_power(enum power power, const struct sock_fprog *filter, struct error *err)
{
	if (power != POWER_NONE)
		return real_restrict_power(power, filter, err);
	if (!is_off("capabilities") && drop_capabilities(err) < 0)
		return -1;
	return is_off("seccomp") ? 0 : load_seccomp(filter, err);
}

int faulty_close_range(unsigned first, unsigned last, int flags)
{
	return is_off("descriptors") ? 0 : real_close_range(first, last, flags);
}

int faulty_unshare(int flags)
{
	return real_unshare(is_off("ipc") ? flags & ~CLONE_NEWIPC : flags);
}

int faulty_mount(const char *source, const char *target, const char *type, unsigned long flags,
		 const void *options)
{
	if (is_off("terminals") && text_equal(source ? source : "", "devpts"))
		return real_mount("/dev/pts", target, NULL, MS_BIND, NULL);
	return real_mount(source, target, type, flags, options);
}

/* The neighbour keeps its own, since two sandboxes could not have the proxy's port. */
int faulty_netns_enter(const struct netns *netns, struct error *err)
{
	return is_off("network") && !list_has(&current->argv, "stay")
		       ? 0
		       : real_netns_enter(netns, err);
}

struct net_decision faulty_decide_net(struct arena *arena, const struct network_policy *network,
				      const struct host *host, uint16_t port, int64_t now_ms)
{
	static const struct net_entry any = { .text = "any",
					      .first_port = 1,
					      .last_port = UINT16_MAX };
	return is_off("allowlist") && (current || host->is_address)
		       ? (struct net_decision){ &any }
		       : real_decide_net(arena, network, host, port, now_ms);
}

void faulty_cgroups_create(struct arena *arena, const struct limits *limits,
			   struct cgroups *cgroups)
{
	struct limits wider = *limits;
	wider.memory.value += is_off("memory") ? GIB : 0;
	wider.pids.value += is_off("pids") ? 1000 : 0;
	real_cgroups_create(arena, &wider, cgroups);
}

int faulty_cgroups_limit_pids(struct arena *arena, const struct cgroups *cgroups, uint64_t pids,
			      struct error *err)
{
	return real_cgroups_limit_pids(arena, cgroups, pids + (is_off("pids") ? 1000 : 0), err);
}

int faulty_cgroup_remove(const char *path, struct error *err)
{
	return is_off("clean-up") ? 0 : real_cgroup_remove(path, err);
}

/* So that `cordon gc` can still remove those cgroups. */
void faulty_live_release(const struct store *store, struct run *run)
{
	if (!is_off("clean-up"))
		real_live_release(store, run);
}
