#include "confine/sysfs.h"

#include <inttypes.h>
#include <sys/mount.h>

#include "base/path.h"
#include "base/text.h"

#define CGROUPS "/sys/fs/cgroup"
#define CPUS "/sys/devices/system/cpu"
#define NO_SOFT_LIMIT "9223372036854771712\n"

struct hierarchy {
	const char *names; /* its controllers, with commas; "" for version 2 */
	const char *source, *at;
	bool is_own; /* the cgroup was made for this sandbox */
};
typedef VEC(struct hierarchy) hierarchy_list;

static bool has_controller(struct arena *arena, const char *names, const char *name)
{
	return strstr(arena_printf(arena, ",%s,", names), arena_printf(arena, ",%s,", name));
}

/* The JVM looks at none of version 1 unless it finds all of these but pids. */
static hierarchy_list list_hierarchies(struct arena *arena, const struct sysfs_plan *plan)
{
	static const char *const wanted[] = { [CONTROL_MEMORY] = "memory",
					      [CONTROL_PIDS] = "pids",
					      [CONTROL_CPU] = "cpu",
					      "cpuacct",
					      "cpuset" };
	hierarchy_list found = { 0 };
	bool is_unified = access(CGROUPS "/cgroup.controllers", F_OK) == 0;
	char *rest = arena_strdup(arena, plan->membership);
	for (char *path; (path = strsep(&rest, "\n"));) {
		strsep(&path, ":");
		const char *names = strsep(&path, ":");
		if (!path || is_unified == (*names != '\0'))
			continue;
		struct hierarchy one = { names, .at = is_unified
							      ? CGROUPS
							      : path_join(arena, CGROUPS, names) };
		bool is_wanted = false;
		one.source = arena_printf(arena, "%s%s", one.at, path);
		for (size_t i = 0; i < ARRAY_LEN(wanted); i++) {
			if (is_unified ? i != CONTROL_MEMORY
				       : !has_controller(arena, names, wanted[i]))
				continue;
			is_wanted = true;
			if (i < CONTROLLER_COUNT &&
			    plan->cgroups->of[i].version == 1 + is_unified) {
				one.is_own = true;
				one.source = plan->cgroups->of[i].path;
			}
		}
		if (is_wanted)
			vec_push(arena, &found, one);
	}
	return found;
}

/* Nothing here can be a link, and most parents exist, so this is one call as a rule. */
static int make_folder(const struct builder *builder, const char *path)
{
	if (mkdir(path + 1, 0755) == 0 || errno == EEXIST)
		return 0;
	return errno == ENOENT && make_folder(builder, path_parent(builder->arena, path)) == 0
		       ? mkdir(path + 1, 0755)
		       : -1;
}

/* What the host lacks, or keeps from this user, is left out. */
static bool show(const struct builder *builder, const char *source, const char *at)
{
	return make_folder(builder, at) == 0 &&
	       mount(source, at + 1, NULL, MS_BIND | MS_REC, NULL) == 0;
}

static int cover(const char *at)
{
	return mount("none", at + 1, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC,
		     "mode=0755,size=64k");
}

/* Writes the files in which a cgroup would state the limits. */
static int state_limits(const struct builder *builder, bool is_unified)
{
	struct arena *arena = builder->arena;
	const struct view *view = builder->view;
	const char *memory = arena_printf(arena, "%" PRIu64 "\n", view->memory);
	const struct {
		bool applies;
		const char *path, *content;
	} files[] = {
		{ is_unified, CGROUPS "/cgroup.controllers", "memory\n" },
		{ is_unified, CGROUPS "/memory.max", memory },
		{ is_unified, CGROUPS "/memory.high", "max\n" },
		{ !is_unified, CGROUPS "/memory/memory.limit_in_bytes", memory },
		{ !is_unified, CGROUPS "/memory/memory.soft_limit_in_bytes", NO_SOFT_LIMIT },
		{ view->millicpus, CGROUPS "/cpu/cpu.cfs_quota_us",
		  arena_printf(arena, "%" PRIu64 "\n", view->millicpus * 100) },
		{ view->millicpus, CGROUPS "/cpu/cpu.cfs_period_us", "100000\n" },
		{ view->millicpus, CGROUPS "/cpu/cpu.shares", "1024\n" },
	};
	array_each(file, files)
		if (file->applies && (make_folder(builder, path_parent(arena, file->path)) < 0 ||
				      create_file(AT_FDCWD, file->path + 1, 0444, file->content,
						  strlen(file->content)) < 0))
			return -1;
	return 0;
}

static void link_each_name(struct arena *arena, const struct hierarchy *hierarchy)
{
	char *rest = strchr(hierarchy->names, ',') ? arena_strdup(arena, hierarchy->names) : NULL;
	while (rest &&
	       symlink(hierarchy->names, path_join(arena, &CGROUPS[1], strsep(&rest, ","))) == 0)
		continue;
}

/*
 * A cgroup that the sandbox shares with its launcher tells of other work. The JVM and Go need it in
 * the table of mounts, so it is mounted, and then covered.
 */
static int show_cgroups(const struct builder *builder)
{
	hierarchy_list hierarchies = list_hierarchies(builder->arena, builder->sysfs);
	bool has_shared = false, has_memory = false, is_unified = false;
	vec_each(one, &hierarchies)
		has_shared |= !one->is_own && show(builder, one->source, one->at);
	if (has_shared && cover(CGROUPS) < 0)
		return -1;
	vec_each(one, &hierarchies) {
		is_unified = !*one->names;
		if (!one->is_own || !show(builder, one->source, one->at))
			continue;
		has_memory |= is_unified || has_controller(builder->arena, one->names, "memory");
		link_each_name(builder->arena, one);
	}
	return has_memory || !builder->view->memory ? 0 : state_limits(builder, is_unified);
}

static int show_processors(const struct builder *builder)
{
	/* Which attacks on the processor would work is nothing that a workload needs to know. */
	return show(builder, CPUS, CPUS) && cover(CPUS "/vulnerabilities") < 0 && errno != ENOENT
		       ? -1
		       : 0;
}

int sysfs_mount(struct builder *builder, struct error *err)
{
	struct mount_attr sealed = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID |
						 MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC };
	/* A runtime shows one of its own, and takes only the limits from this. */
	bool is_for_runtime = builder->view->carries_runtime;
	if (make_folder(builder, "/sys") < 0 || cover("/sys") < 0 ||
	    (is_for_runtime ? state_limits(builder, false) < 0
			    : show_processors(builder) < 0 || show_cgroups(builder) < 0) ||
	    mount_setattr(AT_FDCWD, "sys", AT_RECURSIVE, &sealed, sizeof sealed) < 0)
		return fail_errno(err, "cannot make /sys");
	return 0;
}
