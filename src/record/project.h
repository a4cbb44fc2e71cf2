/*
 * What lasts for one project, which is a workspace's real path. Below projects/HASH/ are:
 *   project.json   its path, and the hosts that are always allowed for it
 *   NAME.N/        a cache or an agent's home. Runs at the same time get different Ns.
 */
#pragma once

#include "record/store.h"

#define PROJECTS_FOLDER "projects"
#define CACHE_PREFIX "cache-"

enum {
	PROJECT_VERSION = 1,
	MOST_PROJECT_HOSTS = 1000,
	MOST_PROJECT_SLOTS = 64
};

struct project_slot {
	const char *path; /* NULL for none */
	int fd;           /* holds its lock */
	unsigned number;  /* from 1 */
};
#define NO_SLOT ((struct project_slot){ .fd = -1 })

/* Takes the first folder of that name that no other run has. File locks do not cross gVisor. */
int project_claim(struct arena *arena, const struct store *store, const char *project,
		  const char *name, struct project_slot *slot, struct error *err);
/* Each is an entry as network.allow has it. */
int project_hosts(struct arena *arena, const struct store *store, const char *project,
		  string_list *hosts, struct error *err);
/* Adds the entry, or takes it out. Returns whether that changed anything, or -1. */
int project_set_host(const struct store *store, const char *project, const char *host,
		     bool is_allowed, struct error *err);
/* Removes the idle caches that were last used before then, or whose project is gone. With
 * `planned`, it only lists them there. */
int projects_prune(struct arena *arena, const struct store *store, int64_t before_ms,
		   string_list *planned, struct error *err);
