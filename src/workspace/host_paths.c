#include "workspace/host_paths.h"

#include "base/path.h"
#include "base/text.h"
#include "record/project.h"
#include "workspace/scan/trail.h"

/* Any step on the way to the path, since replacing one redirects it. */
static bool sandbox_can_write(struct arena *arena, const struct plan *plan, const char *path)
{
	struct trail trail;
	trail_follow(arena, path, &trail);
	if (trail.end)
		vec_push(arena, &trail.steps, trail.end);
	vec_each(step, &trail.steps) {
		if (path_within(path_join(arena, plan->state_path, "homes"), *step) ||
		    path_within(path_join(arena, plan->state_path, PROJECTS_FOLDER), *step))
			return true;
		vec_each(root, &plan->sweep.rules.roots) {
			const char *below = path_within(root->path, *step);
			/* A path that only passes through a grant's own folder, as ../tool does, is
			 * safe. */
			if (root->write && below && (*below || *step == trail.end))
				return true;
		}
	}
	return false;
}

/* The host's PATH without what the sandbox can write, and the program's place on the whole of it.
 */
static const char *search(struct arena *arena, const struct plan *plan, const char *name,
			  const char **program)
{
	auto_buf struct buf safe = { 0 };
	char *rest = arena_strdup(arena, getenv("PATH") ? getenv("PATH") : "/usr/bin:/bin");
	for (const char *folder; (folder = strsep(&rest, ":"));) {
		if (folder[0] != '/')
			continue;
		if (!*program && access(path_join(arena, folder, name), X_OK) == 0)
			*program = path_join(arena, folder, name);
		if (!sandbox_can_write(arena, plan, folder))
			buf_printf(&safe, "%s%s", safe.len ? ":" : "", folder);
	}
	return arena_printf(arena, "PATH=%s", safe.len ? safe.data : "/usr/bin:/bin");
}

int host_program_check(struct arena *arena, const struct plan *plan, const char *path,
		       struct error *err)
{
	return sandbox_can_write(arena, plan, path) ? fail(err, "the sandbox could write %s", path)
						    : 0;
}

int host_program_find(struct arena *arena, const struct plan *plan, const char *name,
		      const char **path, struct error *err)
{
	*path = NULL;
	search(arena, plan, name, path);
	if (!*path)
		return fail(err, "there is no %s on the PATH", name);
	return host_program_check(arena, plan, *path, err);
}

/* The program, its interpreter, or an argument that names an existing file, such as a script. */
static const char *find_writable_part(struct arena *arena, const struct plan *plan,
				      const struct host_program *host, const char *base)
{
	const char *interpreter = interpreter_of(arena, host->program);
	if (sandbox_can_write(arena, plan, host->program))
		return host->program;
	if (interpreter && sandbox_can_write(arena, plan, interpreter))
		return interpreter;
	for (size_t i = 1; i < host->argv.len; i++) {
		const char *word = host->argv.at[i];
		const char *path = word[0] == '/' ? word : path_join(arena, base, word);
		if (*word && (word[0] == '/' || access(path, F_OK) == 0) &&
		    sandbox_can_write(arena, plan, path))
			return path;
	}
	return NULL;
}

int host_program_prepare(struct arena *arena, const struct plan *plan, const char *key,
			 const struct host_command *command, struct host_program *host,
			 struct error *err)
{
	*host = (struct host_program){ .argv = command->argv };
	if (command->argv.len == 0)
		return 0;
	const char *name = command->argv.at[0], *base = command->source->origin->base;
	if (path_within("~", name) && read_host_path(arena, base, name, &name, err) < 0)
		return node_blame(command->source, err);
	if (strchr(name, '/'))
		host->program = name[0] == '/' ? name : path_join(arena, base, name);
	vec_push(arena, &host->env, search(arena, plan, name, &host->program));
	if (!host->program || access(host->program, X_OK) < 0)
		return fail_at(command->source, err, "%s: there is no program '%s' to execute", key,
			       name);
	const char *writable = find_writable_part(arena, plan, host, base);
	if (writable)
		return fail_at(command->source, err,
			       "%s runs on the host, but the sandbox could write "
			       "%s; move it out of the workspace and the writable mounts",
			       key, writable);
	/* Interpreters load code from the working folder. */
	host->folder = sandbox_can_write(arena, plan, base) ? "/" : base;
	for (char **variable = environ; *variable; variable++)
		if (!text_starts(*variable, "PATH="))
			vec_push(arena, &host->env, *variable);
	return 0;
}
