#include "workspace/git/folder.h"

#include "base/path.h"
#include "base/text.h"

/* A bare repository's name ends in .git too. */
const char *git_part(const struct stage *stage, const char *path)
{
	const char *mark = stage->is_git_folder ? NULL : strstr(path, ".git/");
	if (stage->is_git_folder)
		return path;
	for (; mark; mark = strstr(mark + 1, ".git/")) {
		const char *below = mark + strlen(".git/");
		if (mark == path || mark[-1] == '/')
			return below;
		auto_buf struct buf head = { 0 };
		buf_printf(&head, "%.*sHEAD", (int)(below - path), path);
		if (stage_find(stage, head.data) || entry_mode(stage->tree, head.data) ||
		    entry_mode(stage->host, head.data))
			return below;
	}
	return NULL;
}

bool in_same_repository(const struct stage *stage, const char *left, const char *right)
{
	const char *part = git_part(stage, left);
	return part && strncmp(left, right, (size_t)(part - left)) == 0;
}

bool is_git_state(const struct stage *stage, const char *path, mode_t mode)
{
	const char *below = git_part(stage, path);
	auto_free char *names = below ? must_have(strdup(below)) : NULL;
	char *rest = names;
	for (const char *name; (name = strsep(&rest, "/"));) {
		if (text_equal(name, "refs") || text_equal(name, "logs"))
			return !S_ISDIR(mode);
		if (text_equal(name, "objects") || text_equal(name, "lfs"))
			return !mode;
		if (is_git_control(name) || text_equal(name, "info"))
			return false;
	}
	return below && !S_ISDIR(mode);
}

/* No ref's name may end in .lock. */
bool is_git_transient(const struct stage *stage, const char *path)
{
	const char *name = path_name(path);
	bool is_lock = text_ends(name, ".lock") || text_equal(name, "gc.pid");
	const char *part = is_lock || text_starts(name, "tmp_") ? git_part(stage, path) : NULL;
	return part &&
	       (is_lock ? !strstr(part, "objects/") || strstr(part, "objects/maintenance") ||
				  strstr(part, "objects/info/")
			: strstr(part, "objects/") && !strstr(part, "refs/"));
}

bool is_git_index(const struct stage *stage, const char *path)
{
	return text_equal(path_name(path), "index") && git_part(stage, path);
}

static bool is_git_folder(int root, const char *folder)
{
	auto_arena struct arena arena = { 0 };
	return text_equal(path_name(folder), ".git") ||
	       (entry_mode(root, path_join(&arena, folder, "HEAD")) &&
		(entry_mode(root, path_join(&arena, folder, "objects")) ||
		 entry_mode(root, path_join(&arena, folder, "commondir"))));
}

bool lies_in_git_folder(const struct stage *stage, int root, const char *path)
{
	auto_arena struct arena arena = { 0 };
	return git_part(stage, path) || is_git_folder(root, path_parent(&arena, path));
}

bool is_git_config(const struct stage *stage, int root, const char *path)
{
	auto_arena struct arena arena = { 0 };
	const char *name = path_name(path);
	static const char *const endings[] = { ".inc", ".cfg", ".conf" };
	const struct referral *referral = referrals_find(&stage->referrals, path);
	if (referral && referral->is_settings)
		return true;
	if (!strstr(name, "config") && !array_any(ending, endings, text_ends(name, *ending)))
		return false;
	return is_git_folder(root, path_parent(&arena, path));
}

bool git_is_locked(const struct stage *stage, int root, const char *path)
{
	static const char *const wide[] = { "index.lock", "HEAD.lock", "packed-refs.lock" };
	auto_arena struct arena arena = { 0 };
	const char *part = git_part(stage, path);
	if (!part)
		return false;
	const char *folder = arena_strndup(&arena, path, (size_t)(part - path));
	/* The main working tree's locks do not bind a linked one. */
	return entry_mode(root, arena_printf(&arena, "%s.lock", path)) ||
	       array_any(lock, wide,
			 entry_mode(root, path_join(&arena,
						    stage->is_git_folder ? path_parent(&arena, path)
									 : folder,
						    *lock)));
}
