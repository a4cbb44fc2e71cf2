#include "record/written.h"

#include "base/digest.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"

int written_note(const struct store *store, const char *folder)
{
	auto_arena struct arena arena = { 0 };
	const char *real = path_real_so_far(&arena, folder);
	const char *link = path_join(&arena, WRITTEN_FOLDER, short_digest(real).text);
	if (path_within(store->path, real))
		return 0;
	if (mkdirat(store->fd, WRITTEN_FOLDER, 0700) < 0 && errno != EEXIST)
		return -1;
	return symlinkat(real, store->fd, link) < 0 && errno != EEXIST ? -1 : 0;
}

const char *written_find(struct arena *arena, const char *state_path, const char *path)
{
	for (; strlen(path) > 1; path = path_parent(arena, path)) {
		struct stat st;
		const char *link = arena_printf(arena, "%s/" WRITTEN_FOLDER "/%s", state_path,
						short_digest(path).text);
		if (lstat(link, &st) == 0)
			return link;
	}
	return NULL;
}

void written_prune(const struct store *store)
{
	auto_arena struct arena arena = { 0 };
	auto_close int dir = open_beneath(store->fd, WRITTEN_FOLDER, O_RDONLY | O_DIRECTORY);
	string_list names = { 0 };
	if (dir >= 0)
		list_folder(&arena, dir, ".", &names);
	vec_each(name, &names)
		if (faccessat(dir, *name, F_OK, 0) < 0 && errno == ENOENT)
			unlinkat(dir, *name, 0);
}
