#include "runtime/jailing.h"

#include <sys/socket.h>

#include "base/units.h"

#define BRIDGE_MEMORY (256 * MIB)
enum {
	BRIDGE_TASKS = 16
};

static int require_cgroup(const struct control *control, const struct limit *limit, const char *key,
			  struct error *err)
{
	if (control->version || !limit->stated)
		return 0;
	return fail(
		err,
		"limits.%s cannot be enforced here: %s; run cordon in a systemd user session or a "
		"delegated cgroup, or leave the limit unstated to accept a weaker default",
		key, control->why_not);
}

static int create_cgroups(struct arena *arena, const struct launch *launch,
			  const struct limits *limits, struct cgroups *cgroups, struct error *err)
{
	cgroups_locate(arena, launch->run->id, limits, cgroups);
	string_list paths = cgroups_paths(arena, cgroups);
	if (live_note(launch->run, json_pack("{so}", "cgroups", json_texts(paths.at, paths.len)),
		      err) < 0)
		return -1;
	cgroups_create(arena, limits, cgroups);
	/* Within a user namespace, an rlimit counts exactly the sandbox, if that has one user. */
	if (launch->policy->image.writable && launch->policy->runtime_traits->is_jail_only &&
	    require_cgroup(&cgroups->of[CONTROL_PIDS], &limits->pids, "pids", err) < 0)
		return -1;
	if (require_cgroup(&cgroups->of[CONTROL_MEMORY], &limits->memory, "memory", err) < 0)
		return -1;
	return require_cgroup(&cgroups->of[CONTROL_CPU], &limits->cpus, "cpus", err);
}

int jail_limit(struct arena *arena, const struct launch *launch, const struct limits *limits,
	       struct boundary *boundary, struct error *err)
{
	const struct control *controls = boundary->cgroups.of;
	if (create_cgroups(arena, launch, limits, &boundary->cgroups, err) < 0)
		return -1;
	boundary->memory_limit = limits->memory.value;
	boundary->needs_watchdog = !controls[CONTROL_MEMORY].version;
	boundary->process_rlimit = controls[CONTROL_PIDS].version ? 0 : limits->pids.value + 1;
	boundary->processor_count =
		controls[CONTROL_CPU].version ? 0 : (limits->cpus.value + 999) / 1000;
	return 0;
}

int jail_limit_for_bridge(struct arena *arena, const struct launch *launch,
			  struct boundary *boundary, struct error *err)
{
	const struct limits *limits = &launch->policy->limits;
	struct limits own = { .memory.value = BRIDGE_MEMORY + 2 * limits->tmp.value,
			      .cpus.value = limits->cpus.value,
			      .pids.value = BRIDGE_TASKS };
	int status = jail_limit(arena, launch, &own, boundary, err);
	boundary->needs_watchdog = false;
	return status;
}

static struct jail within(const struct launch *launch, struct jail jail,
			  const struct boundary *boundary)
{
	jail.identity = launch->identity;
	jail.cgroups = &boundary->cgroups;
	jail.process_rlimit = boundary->process_rlimit;
	jail.processor_count = boundary->processor_count;
	return jail;
}

int jail_start_within(const struct launch *launch, struct jail jail,
		      const struct boundary *boundary, struct jailed *jailed, struct error *err)
{
	jail = within(launch, jail, boundary);
	return jail_start(&jail, jailed, err);
}

int jail_begin_with_channel(const struct launch *launch, struct jail jail,
			    struct boundary *boundary, struct error *err)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(err, "cannot make the channel");
	auto_close int inner_end = jail.passed_fd = ends[1];
	boundary->channel = (struct channel){ .fd = ends[0], .limit = FRAME_LIMIT_OUTWARD };
	boundary->landlock = jail.landlock;
	jail.view = launch->view;
	jail = within(launch, jail, boundary);
	return jail_begin(&jail, &boundary->process, err);
}

int jail_furnish_with_view(const struct launch *launch, string_list arguments,
			   struct boundary *boundary, struct error *err)
{
	struct jail jail = within(
		launch, (struct jail){ .view = launch->view, .arguments = arguments }, boundary);
	if (jail_furnish(&jail, &boundary->process, err) < 0)
		return -1;
	return live_note(launch->run, json_pack("{si}", "init_pid", boundary->process.pid), err);
}

int jail_start_with_channel(const struct launch *launch, struct jail jail,
			    struct boundary *boundary, struct error *err)
{
	return jail_begin_with_channel(launch, jail, boundary, err) < 0
		       ? -1
		       : jail_furnish_with_view(launch, jail.arguments, boundary, err);
}

json_t *describe_jail(const struct boundary *boundary)
{
	static const char *const keys[] = { "memory", "pids", "cpus" };
	static const char *const fallbacks[] = { "watchdog", "rlimit", "affinity" };
	json_t *enforced = json_object(), *weaker = json_object();
	for (int i = 0; i < CONTROLLER_COUNT; i++) {
		const struct control *control = &boundary->cgroups.of[i];
		const char *cgroup = control->version == 2 ? "cgroup-v2" : "cgroup-v1";
		json_put(enforced, keys[i],
			 json_text(control->version       ? cgroup
				   : control->is_needless ? "host-size"
							  : fallbacks[i]));
		if (control->why_not)
			json_put(weaker, keys[i], json_text(control->why_not));
	}
	return json_pack("{sbsososo}", "seccomp", true, "landlock",
			 boundary->landlock ? json_integer(boundary->landlock) : json_null(),
			 "limits_by", enforced, "no_cgroup", weaker);
}
