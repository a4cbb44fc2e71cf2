#include "workspace/missing.h"

#include "base/path.h"
#include "base/text.h"
#include "workspace/scan/trail.h"

const char *find_on_host(struct arena *arena, const char *name)
{
	const char *current = path_current(arena);
	struct stat st;
	if (strchr(name, '/'))
		return current && stat(name, &st) == 0 ? path_clean(arena, current, name) : NULL;
	char *rest = getenv("PATH") ? arena_strdup(arena, getenv("PATH")) : NULL;
	for (const char *folder; (folder = strsep(&rest, ":"));) {
		const char *path = path_join(arena, folder, name);
		if (folder[0] == '/' && stat(path, &st) == 0 && S_ISREG(st.st_mode) &&
		    access(path, X_OK) == 0)
			return path;
	}
	return NULL;
}

/* The folder that a tool was installed into: above bin/, unless that would be far too much. */
static const char *installation_of(struct arena *arena, const char *program)
{
	const char *folder = path_parent(arena, program), *above = path_parent(arena, folder);
	const char *home = path_from_env("HOME") ? path_real(arena, path_from_env("HOME")) : NULL;
	if (text_equal(folder, "/") || (home && path_within(folder, home)))
		return program;
	bool has_siblings =
		text_equal(path_name(folder), "bin") || text_equal(path_name(folder), "shims");
	bool too_wide = !strchr(above + 1, '/') || text_equal(path_name(above), ".local") ||
			(home && path_within(above, home));
	return has_siblings && !too_wide ? above : folder;
}

static void suggest(struct arena *arena, const struct plan *plan, const char *program,
		    string_list *mounts)
{
	if (decide_path(arena, &plan->sweep.rules, program, false).access != ACCESS_ABSENT ||
	    toolchain_holding(&plan->toolchains, program))
		return;
	vec_each(mount, mounts)
		if (path_within(*mount, program))
			return;
	const char *folder = installation_of(arena, program);
	vec_push(arena, mounts, folder);
	/* cargo's programs only hand over to a toolchain that rustup keeps. */
	const char *toolchains = path_join(arena, path_parent(arena, folder), ".rustup");
	if (text_equal(path_name(folder), ".cargo") && access(toolchains, F_OK) == 0)
		vec_push(arena, mounts, toolchains);
}

/* The program, and every place that its links pass through. */
static void suggest_for_trail(struct arena *arena, const struct plan *plan, const char *program,
			      string_list *mounts)
{
	struct trail trail;
	struct stat st;
	trail_follow(arena, program, &trail);
	vec_each(link, &trail.links)
		if (stat(*link, &st) == 0 && !S_ISDIR(st.st_mode))
			suggest(arena, plan, *link, mounts);
	if (trail.exists)
		suggest(arena, plan, trail.end, mounts);
}

const char *mounts_for_program(struct arena *arena, const struct plan *plan, const char *program)
{
	auto_buf struct buf text = { 0 };
	string_list mounts = { 0 };
	const char *interpreter = interpreter_of(arena, program);
	suggest_for_trail(arena, plan, program, &mounts);
	if (interpreter)
		suggest_for_trail(arena, plan, interpreter, &mounts);
	vec_each(mount, &mounts)
		buf_printf(&text, " --mount %s", text_shell_word(arena, *mount));
	return arena_strdup(arena, buf_text(&text));
}

/* What a word that names no program was probably meant to be. */
static const char *guess_intent(const struct spawn *spawn)
{
	const char *name = spawn->argv.at[0];
	if (name[0] == '-')
		return "; cordon's own options go before --";
	if (strchr(name, ' '))
		return "; to run a line of shell, use sh -c '...'";
	if (strchr(name, '='))
		return "; a variable is set with --env NAME=VALUE";
	if (text_ends(name, ".yaml") || text_ends(name, ".yml"))
		return "; a policy is given with -p FILE";
	return list_has(&spawn->argv, "--")
		       ? "; it was taken for the command, since each option has one value"
		       : "";
}

const char *explain_not_started(struct arena *arena, const struct plan *plan,
				const struct spawn *spawn, int code, enum spawn_step step)
{
	const char *name = spawn->argv.at[0];
	if (step == SPAWN_PREPARE)
		return arena_printf(arena, "cannot start the command: %s", strerror(code));
	if (step == SPAWN_FIND_USER)
		return arena_printf(arena, "there is no user or group %s inside", spawn->user);
	if (step == SPAWN_ENTER_FOLDER)
		return arena_printf(arena, "cannot enter %s inside: %s", spawn->cwd,
				    strerror(code));
	if (code != ENOENT)
		return arena_printf(arena, "cannot execute %s: %s", name, strerror(code));

	if (plan->image || plan->policy->image.writable)
		return step == SPAWN_FIND_INTERPRETER
			       ? arena_printf(arena, "%s: its interpreter is not in the image",
					      name)
			       : arena_printf(arena, "%s: not found in the image%s", name,
					      guess_intent(spawn));

	const char *program = find_on_host(arena, name);
	const char *interpreter = program ? interpreter_of(arena, program) : NULL;
	const char *mounts = program ? mounts_for_program(arena, plan, program) : "";

	auto_buf struct buf text = { 0 };
	if (step == SPAWN_FIND_INTERPRETER)
		buf_printf(&text, "%s: its interpreter %s%sis not in the sandbox", name,
			   interpreter ? interpreter : "", interpreter ? " " : "");
	else
		buf_printf(&text, "%s: not found in the sandbox", name);
	if (*mounts)
		buf_printf(&text, "; the host has it at %s, so add%s", program, mounts);
	else if (!program)
		buf_add_text(&text, guess_intent(spawn));
	return arena_strdup(arena, text.data);
}

const char *explain_missing_repository(struct arena *arena, const struct plan *plan)
{
	const char *workspace = plan->policy->workspace.path, *folder = workspace;
	if (!workspace)
		return NULL;
	while (strlen(folder) > 1 && access(path_join(arena, folder, ".git"), F_OK) < 0)
		folder = path_parent(arena, folder);
	if (folder == workspace || strlen(folder) <= 1)
		return NULL;
	return arena_printf(
		arena,
		"the workspace is only part of a repository; if git needs the rest, add -w %s",
		text_shell_word(arena, folder));
}
