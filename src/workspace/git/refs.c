#include "workspace/git/refs.h"

#include <fcntl.h>
#include <limits.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "workspace/git/config.h"

enum {
	MOST_SYMBOLIC_REFS = 5, /* as in git */
	SHA1_HEX_LEN = 40,
	SHA256_HEX_LEN = 64
};

const char *git_commit_in(struct arena *arena, const char *text)
{
	size_t len = text ? strspn(text, DIGITS "abcdef") : 0;
	return len == SHA1_HEX_LEN || len == SHA256_HEX_LEN ? arena_strndup(arena, text, len)
							    : NULL;
}

static const char *find_packed(struct arena *arena, const char *packed, const char *ref)
{
	const char *line = packed ? strstr(packed, arena_printf(arena, " %s\n", ref)) : NULL;
	while (line && line > packed && line[-1] != '\n')
		line--;
	return git_commit_in(arena, line);
}

const char *git_resolve(struct arena *arena, const char *ref, git_file_reader *read, void *user)
{
	static const char label[] = "ref: ";
	for (int step = 0; step < MOST_SYMBOLIC_REFS; step++) {
		const char *text = read(user, ref);
		if (!text)
			return find_packed(arena, read(user, "packed-refs"), ref);
		if (!text_starts(text, label))
			return git_commit_in(arena, text);
		ref = arena_strndup(arena, text + strlen(label),
				    strcspn(text, "\r\n") - strlen(label));
	}
	return NULL;
}

/* The real path that a file in the folder names, or NULL. */
static const char *path_in(struct arena *arena, const char *folder, const char *name)
{
	auto_buf struct buf text = { 0 };
	if (read_file(AT_FDCWD, path_join(arena, folder, name), PATH_MAX, &text) < 0 || !text.len)
		return NULL;
	buf_truncate(&text, strcspn(text.data, "\r\n"));
	return path_real(arena,
			 text.data[0] == '/' ? text.data : path_join(arena, folder, text.data));
}

/* Anyone can write a .git file that names another's repository, but not that one's way back. */
const char *git_common_folder(struct arena *arena, const char *tree, const char **own)
{
	const char *file = path_join(arena, tree, ".git"),
		   *pointer = git_pointer_read(arena, AT_FDCWD, file);
	*own = pointer ? path_real(arena,
				   pointer[0] == '/' ? pointer : path_join(arena, tree, pointer))
		       : NULL;
	const char *back = *own ? path_in(arena, *own, "gitdir") : NULL;
	const char *common =
		back && text_equal(back, file) ? path_in(arena, *own, "commondir") : NULL;
	return common && text_equal(path_join(arena, common, "worktrees"), path_parent(arena, *own))
		       ? common
		       : NULL;
}
