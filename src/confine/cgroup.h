/* A run's cgroups, of version 1 or 2, made below the launcher's own. */
#pragma once

#include "policy/policy.h"

enum controller {
	CONTROL_MEMORY,
	CONTROL_PIDS,
	CONTROL_CPU,
	CONTROLLER_COUNT
};

struct control {
	int version;      /* 1 or 2; 0 when the controller cannot be used */
	const char *path; /* the run's cgroup; controllers may share one */
	const char *why_not;
	bool is_needless; /* the whole host has no more than the default limit */
};

struct cgroups {
	struct control of[CONTROLLER_COUNT];
	/* The version 2 cgroup that the launcher stepped down into, if it has to step back. */
	const char *leaf;
	int oom_event; /* readable when version 1 runs out of memory, or -1 */
};

/* Decides where the cgroups will be. It may move the launcher to get a delegated subtree. */
void cgroups_locate(struct arena *arena, const char *run_id, const struct limits *limits,
		    struct cgroups *cgroups);
/* Makes them, and reads each limit back. A controller that fails is left with version 0. */
void cgroups_create(struct arena *arena, const struct limits *limits, struct cgroups *cgroups);
/* Changes that limit, if its controller has a version. */
int cgroups_limit_pids(struct arena *arena, const struct cgroups *cgroups, uint64_t pids,
		       struct error *err);
/* Every folder that cgroups_create may make. */
string_list cgroups_paths(struct arena *arena, const struct cgroups *cgroups);

/* A descriptor for CLONE_INTO_CGROUP, or -1 when no controller is of version 2. */
int cgroups_open_unified(const struct cgroups *cgroups);
/* From a process with one thread. */
int cgroups_join(const struct cgroups *cgroups, bool joined_unified, struct error *err);

/* The lowest memory limit of this process's cgroup and those above it, or UINT64_MAX. */
uint64_t cgroups_memory_ceiling(void);
uint64_t host_available_memory(void);
bool host_has_swap(void);
bool cgroups_ran_out_of_memory(const struct cgroups *cgroups, uint64_t limit);
bool cgroups_ran_out_of_pids(const struct cgroups *cgroups);
int cgroup_remove(const char *path, struct error *err);
/* Undoes what cgroups_locate did to the launcher's own cgroup. */
void cgroups_leave(struct cgroups *cgroups);

/* The small files of a cgroup. cgroup_read gives "" for one that cannot be read. */
const char *cgroup_read(struct arena *arena, const char *folder, const char *name);
int cgroup_write(const char *folder, const char *name, const char *text);
