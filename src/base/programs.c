#include "base/programs.h"

#include <limits.h>

#include "base/file.h"
#include "base/path.h"

const char *const helper_names[] = { "cordon-init",  "cordon-egress", "cordon-bridge",
				     "cordon-image", "cordon-broker", "cordon-nomad",
				     "cordon-parser" };
/* In a build, and once installed. */
static const char *const folders[] = { ".", "../libexec/cordon" };

const char *own_program_path(struct arena *arena)
{
	char path[PATH_MAX];
	ssize_t len = readlink("/proc/self/exe", path, sizeof path);
	return len > 0 ? arena_strndup(arena, path, (size_t)len) : NULL;
}

static const char *place_in(struct arena *arena, const char *own, const char *folder,
			    const char *name)
{
	return path_clean(arena, path_parent(arena, own), path_join(arena, folder, name));
}

void programs_add_places(struct arena *arena, string_list *paths)
{
	const char *own = own_program_path(arena);
	if (!own)
		return;
	vec_push(arena, paths, own);
	array_each(name, helper_names)
		array_each(folder, folders) {
			const char *place = place_in(arena, own, *folder, *name);
			vec_push(arena, paths, place);
			if (access(place, F_OK) == 0)
				break;
		}
}

int program_open(struct arena *arena, const char *name, struct program *program, struct error *err)
{
	const char *own = own_program_path(arena);
	if (!own)
		return fail_errno(err, "cannot find cordon's own programs through /proc/self/exe");
	array_each(folder, folders) {
		program->path = place_in(arena, own, *folder, name);
		program->fd = open(program->path, O_PATH | O_CLOEXEC);
		if (program->fd >= 0)
			return 0;
		if (is_shortage(errno))
			return fail_errno(err, "cannot open %s", program->path);
	}
	return fail(
		err,
		"%s is neither beside %s nor in ../libexec/cordon; build or install cordon again",
		name, own);
}
