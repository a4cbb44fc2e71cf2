#include "base/path.h"

#include "base/text.h"

const char *path_join(struct arena *arena, const char *dir, const char *name)
{
	if (!*dir || !*name)
		return arena_strdup(arena, *dir ? dir : name);
	return arena_printf(arena, "%s%s%s", dir, text_ends(dir, "/") ? "" : "/", name);
}

const char *path_clean(struct arena *arena, const char *base, const char *path)
{
	char *rest = arena_printf(arena, "%s/%s", path[0] == '/' ? "" : base, path);
	auto_buf struct buf clean = { 0 };
	for (const char *name; (name = strsep(&rest, "/"));) {
		if (text_equal(name, "..")) {
			const char *slash = strrchr(buf_text(&clean), '/');
			buf_truncate(&clean, slash ? (size_t)(slash - clean.data) : 0);
		} else if (*name && !text_equal(name, ".")) {
			buf_add_byte(&clean, '/');
			buf_add_text(&clean, name);
		}
	}
	return clean.len ? arena_strdup(arena, clean.data) : "/";
}

const char *path_parent(struct arena *arena, const char *path)
{
	const char *slash = strrchr(path, '/');
	if (!slash || slash == path)
		return slash ? "/" : "";
	return arena_strndup(arena, path, (size_t)(slash - path));
}

const char *path_name(const char *path)
{
	const char *slash = strrchr(path, '/');
	return slash ? slash + 1 : path;
}

const char *path_within(const char *dir, const char *path)
{
	size_t len = strlen(dir);
	if (strncmp(dir, path, len) != 0)
		return NULL;
	if (len == 0 || dir[len - 1] == '/' || path[len] == '\0')
		return path + len;
	return path[len] == '/' ? path + len + 1 : NULL;
}

int path_compare(const char *left, const char *right)
{
	enum {
		STRIDE = 128
	};
	size_t same = 0;
	while (same < STRIDE && left[same] && left[same] == right[same])
		same++;
	/* The paths of a deep tree share long starts, which the C library passes over faster. */
	size_t shorter = same == STRIDE ? strnlen(right, strlen(left)) : 0;
	for (size_t step = shorter / 2; step >= STRIDE / 8; step /= 2)
		if (same + step <= shorter && memcmp(left + same, right + same, step) == 0)
			same += step;
	for (left += same, right += same; *left && *left == *right; left++)
		right++;
	int a = *left == '/' ? 1 : *left ? (uint8_t)*left + 1 : 0;
	int b = *right == '/' ? 1 : *right ? (uint8_t)*right + 1 : 0;
	return a - b;
}

const char *path_real(struct arena *arena, const char *path)
{
	auto_free char *real = realpath(path, NULL);
	return real ? arena_strdup(arena, real) : NULL;
}

const char *path_real_so_far(struct arena *arena, const char *path)
{
	for (const char *known = path; *known && !text_equal(known, "/");
	     known = path_parent(arena, known)) {
		const char *real = path_real(arena, known);
		if (real)
			return path_clean(arena, real, path_within(known, path));
	}
	return path_clean(arena, "/", path);
}

const char *path_current(struct arena *arena)
{
	auto_free char *current = getcwd(NULL, 0);
	return current ? arena_strdup(arena, current) : NULL;
}

const char *path_from_env(const char *name)
{
	const char *value = getenv(name);
	return value && value[0] == '/' ? value : NULL;
}
