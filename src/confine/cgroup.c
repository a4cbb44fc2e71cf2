#include "confine/cgroup.h"

#include <inttypes.h>
#include <sys/eventfd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

enum {
	CPU_PERIOD_US = 100000
};

const char *cgroup_read(struct arena *arena, const char *folder, const char *name)
{
	auto_buf struct buf text = { 0 };
	auto_close int fd = open(path_join(arena, folder, name), O_RDONLY | O_CLOEXEC);
	return fd < 0 || read_all(fd, 64 * MIB, &text) < 0 ? ""
							   : arena_strdup(arena, buf_text(&text));
}

int cgroup_write(const char *folder, const char *name, const char *text)
{
	auto_arena struct arena arena = { 0 };
	return write_control(AT_FDCWD, path_join(&arena, folder, name), text);
}

/* Some hosts accept a limit and do not apply it. */
static int set_limit(struct arena *arena, const struct control *control, const char *name,
		     uint64_t value, struct error *err)
{
	const char *text = arena_printf(arena, "%" PRIu64, value);
	if (cgroup_write(control->path, name, text) < 0)
		return fail_errno(err, "cannot write %s/%s", control->path, name);
	const char *found = cgroup_read(arena, control->path, name);
	size_t len = strcspn(found, " \n");
	if (len != strlen(text) || !text_starts(found, text))
		return fail(err, "the host accepted %s for %s but reads back '%.*s'", text, name,
			    (int)len, found);
	return 0;
}

bool host_has_swap(void)
{
	auto_arena struct arena arena = { 0 };
	const char *second_line = strchr(cgroup_read(&arena, "/proc", "swaps"), '\n');
	return second_line && second_line[1];
}

uint64_t host_available_memory(void)
{
	auto_arena struct arena arena = { 0 };
	const char *line = strstr(cgroup_read(&arena, "/proc", "meminfo"), "MemAvailable:");
	return line ? strtoull(strchr(line, ':') + 1, NULL, 10) * KIB : 0;
}

static int watch_for_oom(struct arena *arena, const char *folder, int *event, struct error *err)
{
	auto_close int control =
		open(path_join(arena, folder, "memory.oom_control"), O_RDONLY | O_CLOEXEC);
	*event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (control < 0 || *event < 0 ||
	    cgroup_write(folder, "cgroup.event_control",
			 arena_printf(arena, "%d %d", *event, control)) < 0)
		return fail_errno(err, "cannot watch %s for running out of memory", folder);
	return 0;
}

static int limit_memory(struct arena *arena, uint64_t bytes, struct cgroups *cgroups,
			struct error *err)
{
	const struct control *control = &cgroups->of[CONTROL_MEMORY];
	bool unified = control->version == 2;
	bytes -= bytes % (uint64_t)getpagesize();
	if (set_limit(arena, control, unified ? "memory.max" : "memory.limit_in_bytes", bytes,
		      err) < 0)
		return -1;
	if (set_limit(arena, control, unified ? "memory.swap.max" : "memory.memsw.limit_in_bytes",
		      unified ? 0 : bytes, err) < 0) {
		if (err->code != ENOENT)
			return -1;
		if (host_has_swap())
			return fail(err, "this host has swap that cgroups do not count (boot with "
					 "swapaccount=1)");
	}
	/* Either way the whole sandbox ends, so that no part goes on as if all were well. */
	return unified ? set_limit(arena, control, "memory.oom.group", 1, err)
		       : watch_for_oom(arena, control->path, &cgroups->oom_event, err);
}

int cgroups_limit_pids(struct arena *arena, const struct cgroups *cgroups, uint64_t pids,
		       struct error *err)
{
	/* One more, for cordon-init. */
	return set_limit(arena, &cgroups->of[CONTROL_PIDS], "pids.max", pids + 1, err);
}

static int apply(struct arena *arena, enum controller controller, const struct limits *limits,
		 struct cgroups *cgroups, struct error *err)
{
	const struct control *control = &cgroups->of[controller];
	if (mkdir(control->path, 0755) < 0 && errno != EEXIST)
		return fail_errno(err, "cannot make a cgroup in %s",
				  path_parent(arena, control->path));
	if (controller == CONTROL_MEMORY)
		return limit_memory(arena, limits->memory.value, cgroups, err);
	if (controller == CONTROL_PIDS)
		return cgroups_limit_pids(arena, cgroups, limits->pids.value, err);
	return set_limit(arena, control, control->version == 2 ? "cpu.max" : "cpu.cfs_quota_us",
			 limits->cpus.value * (CPU_PERIOD_US / 1000), err);
}

void cgroups_create(struct arena *arena, const struct limits *limits, struct cgroups *cgroups)
{
	for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++) {
		struct control *control = &cgroups->of[controller];
		struct error err;
		if (control->version && apply(arena, controller, limits, cgroups, &err) < 0) {
			control->version = 0;
			control->why_not = arena_strdup(arena, err.text);
		}
	}
}

string_list cgroups_paths(struct arena *arena, const struct cgroups *cgroups)
{
	string_list paths = { 0 };
	array_each(control, cgroups->of)
		if (control->path)
			list_add_once(arena, &paths, control->path);
	return paths;
}

int cgroups_open_unified(const struct cgroups *cgroups)
{
	array_each(control, cgroups->of)
		if (control->version == 2)
			return open(control->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return -1;
}

int cgroups_join(const struct cgroups *cgroups, bool joined_unified, struct error *err)
{
	array_each(control, cgroups->of) {
		if (!control->version || (control->version == 2 && joined_unified))
			continue;
		/* Moving one thread, unlike a process, takes no lock across the machine. */
		if (cgroup_write(control->path, control->version == 1 ? "tasks" : "cgroup.procs",
				 "0") < 0)
			return fail_errno(err, "cannot join the cgroup %s", control->path);
	}
	return 0;
}

static uint64_t read_counter(const struct control *control, const char *file, const char *label)
{
	auto_arena struct arena arena = { 0 };
	const char *at =
		control->version ? strstr(cgroup_read(&arena, control->path, file), label) : NULL;
	return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

bool cgroups_ran_out_of_memory(const struct cgroups *cgroups, uint64_t limit)
{
	const struct control *control = &cgroups->of[CONTROL_MEMORY];
	if (control->version != 1)
		return read_counter(control, "memory.events", "oom_kill ") > 0;
	/* The event comes before the kill is counted, and also when a parent runs out. */
	eventfd_t events;
	bool announced = eventfd_read(cgroups->oom_event, &events) == 0;
	return read_counter(control, "memory.oom_control", "oom_kill ") > 0 ||
	       (announced &&
		read_counter(control, "memory.max_usage_in_bytes", "") >= limit - limit / 16);
}

bool cgroups_ran_out_of_pids(const struct cgroups *cgroups)
{
	return read_counter(&cgroups->of[CONTROL_PIDS], "pids.events", "max ") > 0;
}
