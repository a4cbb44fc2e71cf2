/* The PATH inside, and where it finds another program than the host's does. */
#include "base/path.h"
#include "base/text.h"
#include "workspace/missing.h"

static string_list entries_of(struct arena *arena, const char *path)
{
	string_list entries = { 0 };
	char *rest = path ? arena_strdup(arena, path) : NULL;
	for (const char *entry; (entry = strsep(&rest, ":"));)
		if (*entry == '/')
			list_add_once(arena, &entries, path_clean(arena, "/", entry));
	return entries;
}

/* Where the entry leads inside, or NULL. */
static const char *entry_inside(struct arena *arena, const struct plan *plan, const char *entry)
{
	const struct policy *policy = plan->policy;
	bool has_own_system = !policy->image.digest && !policy->image.writable;
	bool is_system = is_system_path(arena, entry);
	const char *granted =
		is_system && !policy->mounts.len ? NULL : path_inside(arena, plan, entry);
	if (granted || is_system)
		return granted || !has_own_system ? granted : entry;
	const char *real = path_real_so_far(arena, entry);
	if (has_own_system && is_system_path(arena, real))
		return real;
	return vec_any(toolchain, &plan->toolchains.all, list_has(&toolchain->entries, real))
		       ? real
		       : NULL;
}

const char *search_path_inside(struct arena *arena, const struct plan *plan, const char *system)
{
	auto_buf struct buf path = { 0 };
	string_list host = entries_of(arena, getenv("PATH")), kept = { 0 };
	vec_each(entry, &host) {
		const char *inside = entry_inside(arena, plan, *entry);
		if (inside && !strchr(inside, ':'))
			list_add_once(arena, &kept, inside);
	}
	for (char *rest = arena_strdup(arena, system); rest;)
		list_add_once(arena, &kept, strsep(&rest, ":"));
	vec_each(entry, &kept)
		buf_printf(&path, "%s%s", entry == kept.at ? "" : ":", *entry);
	return arena_strdup(arena, buf_text(&path));
}

static bool is_shown(struct arena *arena, const struct plan *plan, const char *path)
{
	return toolchain_holding(&plan->toolchains, path) ||
	       decide_path(arena, &plan->sweep.rules, path, false).access > ACCESS_HIDDEN;
}

static bool runs_inside(struct arena *arena, const struct plan *plan, const char *program)
{
	const char *entry = path_parent(arena, program);
	return entry_inside(arena, plan, entry) &&
	       is_shown(arena, plan,
			path_join(arena, path_real_so_far(arena, entry), path_name(program))) &&
	       is_shown(arena, plan, path_real_so_far(arena, program));
}

static void compare(struct arena *arena, struct plan *plan, const string_list *entries,
		    const char *name)
{
	const char *outside = NULL;
	vec_each(entry, entries) {
		const char *program = path_join(arena, *entry, name);
		struct stat st;
		if (stat(program, &st) < 0 || !S_ISREG(st.st_mode) || !(st.st_mode & 0111))
			continue;
		if (!runs_inside(arena, plan, program)) {
			outside = outside ? outside : program;
			continue;
		}
		if (outside &&
		    !text_equal(path_real_so_far(arena, outside), path_real_so_far(arena, program)))
			list_printf(arena, &plan->notices,
				    "%s is %s inside, since the sandbox lacks your %s; for that "
				    "one, add%s",
				    name, program, outside,
				    mounts_for_program(arena, plan, outside));
		return;
	}
}

void announce_other_programs(struct arena *arena, struct plan *plan, const char *command)
{
	static const char *const usual[] = { "node", "python", "python3", "cargo",
					     "go",   "java",   "mvn",     "ruby" };
	const struct policy *policy = plan->policy;
	if (policy->image.digest || policy->image.writable || !getenv("PATH") ||
	    vec_any(variable, &policy->env, text_equal(variable->name, "PATH")))
		return;
	string_list entries = entries_of(arena,
					 arena_printf(arena, "%s:" SYSTEM_PATH, getenv("PATH"))),
		    names = { 0 };
	if (command && *command && !strchr(command, '/'))
		vec_push(arena, &names, command);
	array_each(name, usual)
		if (policy->toolchains.kinds)
			list_add_once(arena, &names, *name);
	vec_each(name, &names)
		compare(arena, plan, &entries, *name);
}
