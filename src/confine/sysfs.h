/* A small read-only /sys, from which the JVM, Go and others learn their limits. */
#pragma once

#include "confine/cgroup.h"
#include "confine/view.h"

struct sysfs_plan {
	const struct cgroups *cgroups;
	const char *membership; /* /proc/self/cgroup, from before the cgroup namespace was made */
};

/* Mounts it on sys, below the working folder. */
int sysfs_mount(struct builder *builder, struct error *err);
