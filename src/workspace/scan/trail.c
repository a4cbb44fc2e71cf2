#include "workspace/scan/trail.h"

#include <limits.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

enum {
	MAX_LINKS = 40
};

void trail_follow(struct arena *arena, const char *path, struct trail *trail)
{
	const char *reached = "/";
	char *rest = arena_strdup(arena, path);
	*trail = (struct trail){ 0 };
	for (const char *name; (name = strsep(&rest, "/"));) {
		if (!*name || text_equal(name, "."))
			continue;
		if (text_equal(name, "..")) {
			reached = path_parent(arena, reached);
			continue;
		}
		const char *next = path_join(arena, reached, name);
		char target[PATH_MAX + 1] = "";
		if (readlink(next, target, PATH_MAX) > 0) {
			vec_push(arena, &trail->steps, next);
			vec_push(arena, &trail->links, next);
			if (trail->links.len > MAX_LINKS)
				return;
			rest = arena_printf(arena, "%s/%s", target, rest ? rest : "");
			reached = target[0] == '/' ? "/" : reached;
		} else if (errno == EINVAL) {
			vec_push(arena, &trail->steps, next);
			reached = next;
		} else {
			/* Whoever makes the missing folder decides where ".." leads from it. */
			bool climbs = rest && strstr(rest, "..");
			trail->end = climbs || !rest
					     ? next
					     : path_clean(arena, next,
							  arena_printf(arena, "./%s", rest));
			return;
		}
	}
	trail->end = reached;
	trail->exists = lstat(reached, &trail->st) == 0;
}

const char *interpreter_of(struct arena *arena, const char *script)
{
	char head[256] = "";
	auto_close int fd = open_regular(AT_FDCWD, script, 0);
	if (fd < 0 || read(fd, head, sizeof head - 1) < 3 || !text_starts(head, "#!"))
		return NULL;
	const char *start = head + 2 + strspn(head + 2, " \t");
	return start[0] == '/' ? arena_strndup(arena, start, strcspn(start, " \t\n")) : NULL;
}
