/* The installs on the host's PATH that exist inside, read-only, at their own paths. */
#pragma once

#include "base/json.h"
#include "confine/view.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

struct plan;

struct toolchain {
	const char *name;
	share_list shares;
	generated_list links;
	string_list variables; /* each NAME=VALUE */
	string_list entries;   /* of the PATH, by their real paths */
};

struct toolchains {
	VEC(struct toolchain) all;
	string_list variables; /* that name an install, and belong to no one toolchain */
};

/* Once the plan has its roots. Like the system's folders, they are not searched for secrets. */
void toolchains_find(struct arena *arena, struct plan *plan);
/* The one that shows this path, or NULL. */
const struct toolchain *toolchain_holding(const struct toolchains *toolchains, const char *path);
void toolchains_fill_view(struct arena *arena, const struct toolchains *toolchains,
			  struct view *view);
/* For the record: each one's name, paths and the names of its variables. */
json_t *toolchains_to_json(const struct toolchains *toolchains);

/* search_path.c */
/* The host's entries that lead somewhere inside, in their order, and then the rest of system. */
const char *search_path_inside(struct arena *arena, const struct plan *plan, const char *system);
/* Adds a notice for each usual tool, and for the command, where another would run than outside. */
void announce_other_programs(struct arena *arena, struct plan *plan, const char *command);
