/* Which file a command's first word stands for. */
#include "base/path.h"
#include "base/text.h"
#include "rules/evaluation.h"

struct found_program find_program(struct evaluation *evaluation, const struct setting *setting,
				  const char *name)
{
	struct arena *arena = evaluation->arena;
	struct found_program program = { 0 };
	bool has_slash = strchr(name, '/'), can_be_shadowed = false;
	vec_push(arena, &program.names, path_name(name));
	auto_free char *folders = must_have(strdup(has_slash ? "" : setting->search_path));
	char *rest = *name ? folders : NULL;
	for (const char *folder; !evaluation->gave_up && (folder = strsep(&rest, ":"));) {
		const char *path = path_join(arena, folder, name);
		struct destination end = follow(evaluation, setting->cwd, path);
		bool is_guess = path[0] != '/' && setting->cwd_is_guess;
		/* A path that cannot be executed is still the one meant, and exec says why. */
		if (has_slash ? !end.st.st_mode
			      : !S_ISREG(end.st.st_mode) || !(end.st.st_mode & 0111)) {
			can_be_shadowed |= end.changeable || is_guess;
			continue;
		}
		if (text_starts(path, "./") && path[2] != '/')
			path += 2;
		program.path = path[0] == '/' ? path : path_join(arena, setting->cwd, path);
		program.real = end.path;
		/* A wrapper or shell searches again, later, when an earlier folder may hold the
		 * name. */
		program.changeable =
			end.changeable || is_guess || (can_be_shadowed && setting->depth);
		vec_each(other, &end.names)
			list_add_once(arena, &program.names, *other);
		break;
	}
	return program;
}

const char *called(const struct call *call, const char *list)
{
	/* The file's own name comes first: a link can be called anything. */
	for (size_t i = call->program.names.len; i-- > 0;)
		if (is_among(call->program.names.at[i], list))
			return call->program.names.at[i];
	return NULL;
}

bool is_script(struct evaluation *evaluation, const struct found_program *program)
{
	char start[4];
	auto_close int fd = inside_open_regular(evaluation->inside, program->real, sizeof start);
	return fd < 0 || read(fd, start, sizeof start) != sizeof start ||
	       memcmp(start, "\177ELF", sizeof start) != 0;
}
