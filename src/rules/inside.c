/* The kernel follows no link here: each is read as text, and looked up from the root again. */
#include "rules/inside.h"

#include <fnmatch.h>
#include <limits.h>
#include <sys/statvfs.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/decide.h"

enum {
	MAX_LINKS = 40, /* as in the kernel */
	MAX_LOOKUPS = 8192
};

static const struct share *share_of(const struct inside *inside, const char *path)
{
	const struct share *deepest = NULL;
	vec_each(share, inside->shares)
		if (path_within(share->at, path) &&
		    (!deepest || strlen(share->at) > strlen(deepest->at)))
			deepest = share;
	return deepest;
}

/* In /proc and /dev, what a name means depends on the process that opens it. */
static bool is_per_process(const char *path)
{
	return path_within("/proc", path) ||
	       (path_within("/dev", path) && !path_within("/dev/shm", path));
}

static bool is_in_scratch(const char *path)
{
	return array_any(folder, scratch_folders, path_within(*folder, path));
}

static bool is_in_writable_place(const struct inside *inside, const char *path)
{
	const struct share *share = share_of(inside, path);
	return share ? share->write : inside->is_writable || is_in_scratch(path);
}

/* A read-only mount counts too, where a guest could move a folder above it away. */
static bool needs_refresh(const struct inside *inside, const char *path)
{
	if (!inside->refresh)
		return false;
	return vec_any(share, inside->shares, share->write && path_within(share->at, path)) ||
	       is_in_scratch(path) || (inside->is_writable && path[1] && !is_per_process(path));
}

/* An O_PATH descriptor of the entry itself. A link before the last component is ELOOP. */
static int open_entry(const struct inside *inside, const char *path, uint64_t most_content)
{
	const int flags = O_PATH | O_NOFOLLOW;
	if (needs_refresh(inside, path))
		inside->refresh(inside->user, path, most_content);
	if (inside->root >= 0)
		return open_beneath(inside->root, path + 1, flags);
	auto_arena struct arena arena = { 0 };
	const struct share *share = share_of(inside, path);
	if (share ? !share->source : !inside->image && !is_system_path(&arena, path)) {
		errno = ENOENT;
		return -1;
	}
	if (!share && inside->image)
		return trees_open(inside->image, path + 1, flags);
	const char *below = share ? path_within(share->at, path) : path + 1;
	auto_close int top = open(share ? share->source : "/", O_PATH | O_CLOEXEC);
	return top < 0 || !*below ? take_fd(&top) : open_beneath(top, below, flags);
}

int inside_open_regular(const struct inside *inside, const char *path, uint64_t most_read)
{
	auto_close int entry = open_entry(inside, path, most_read);
	struct stat st;
	if (entry < 0 || fstat(entry, &st) < 0)
		return -1;
	errno = EINVAL;
	return S_ISREG(st.st_mode) && !is_per_process(path)
		       ? open_regular(AT_FDCWD, fd_path(entry).text, 0)
		       : -1;
}

/* The policy is not enough: a folder that holds a read-only mount can be moved away. */
static bool is_changeable(const struct inside *inside, const char *path, int entry)
{
	struct statvfs mount;
	return is_in_writable_place(inside, path) ||
	       (inside->root >= 0 && entry >= 0 &&
		(fstatvfs(entry, &mount) < 0 || !(mount.f_flag & ST_RDONLY)));
}

/* Of the links in /proc, only these mean the same to every reader. */
static const char *proc_link(const char *path, const char *cwd)
{
	if (fnmatch("/proc/*/root", path, FNM_PATHNAME) == 0 ||
	    fnmatch("/proc/*/task/*/root", path, FNM_PATHNAME) == 0)
		return "/";
	return text_equal(path, "/proc/self/cwd") || text_equal(path, "/proc/thread-self/cwd")
		       ? cwd
		       : NULL;
}

/* Looks at one entry. Returns its target if it is a link. */
static const char *look_up(struct arena *arena, const struct inside *inside, const char *path,
			   bool is_last, struct destination *end)
{
	char target[PATH_MAX];
	auto_close int entry = path_within("/proc", path) ? -1 : open_entry(inside, path, 0);
	end->lookups++;
	if (entry < 0 || fstat(entry, &end->st) < 0)
		end->st = (struct stat){ 0 };
	ssize_t len = S_ISLNK(end->st.st_mode) ? readlinkat(entry, "", target, sizeof target) : 0;
	if (is_last || len)
		end->changeable |= is_changeable(inside, path, entry);
	return len > 0 ? arena_strndup(arena, target, (size_t)len) : NULL;
}

static bool walk(struct arena *arena, const struct inside *inside, const char *cwd, char *rest,
		 struct destination *end)
{
	auto_buf struct buf at = { 0 };
	size_t links = 0;
	for (const char *name; (name = strsep(&rest, "/"));) {
		if (text_equal(name, "..")) {
			/* The folder that is left could become a link to anywhere. */
			end->changeable |= is_in_writable_place(inside, buf_text(&at));
			const char *slash = strrchr(buf_text(&at), '/');
			buf_truncate(&at, slash ? (size_t)(slash - at.data) : 0);
			end->st = (struct stat){ .st_mode = S_IFDIR };
		}
		if (!*name || text_equal(name, ".") || text_equal(name, ".."))
			continue;
		size_t parent_len = at.len;
		buf_printf(&at, "/%s", name);
		const char *target = proc_link(at.data, cwd);
		end->changeable |= target != NULL;
		if (!target)
			target = look_up(arena, inside, at.data, !rest, end);
		if (!rest)
			list_add_once(arena, &end->names, name);
		if (end->lookups > MAX_LOOKUPS || (target && ++links > MAX_LINKS))
			return false;
		if (target) {
			buf_truncate(&at, target[0] == '/' ? 0 : parent_len);
			rest = arena_printf(arena, "%s%s%s", target, rest ? "/" : "",
					    rest ? rest : "");
		}
	}
	end->path = at.len ? arena_strdup(arena, at.data) : "/";
	return true;
}

/* Most paths cross no link, and one call shows that. */
static bool take_short_cut(struct arena *arena, const struct inside *inside, const char *path,
			   struct destination *end)
{
	if (inside->root < 0 || is_per_process(path) || needs_refresh(inside, path) ||
	    !text_equal(path, path_clean(arena, "/", path)))
		return false;
	auto_close int entry = open_entry(inside, path, 0);
	struct stat st = { 0 };
	if (entry < 0 ? errno != ENOENT : fstat(entry, &st) < 0 || S_ISLNK(st.st_mode))
		return false;
	*end = (struct destination){ path, .st = st,
				     .changeable = is_changeable(inside, path, entry),
				     .lookups = 1 };
	vec_push(arena, &end->names, path_name(path));
	return true;
}

struct destination inside_follow(struct arena *arena, const struct inside *inside, const char *cwd,
				 const char *path)
{
	struct destination end = { 0 };
	const char *whole = path_join(arena, path[0] == '/' ? "" : cwd, path);
	if (take_short_cut(arena, inside, whole, &end) ||
	    walk(arena, inside, cwd, arena_strdup(arena, whole), &end))
		return end;
	errno = ELOOP;
	return (struct destination){ .changeable = true, .lookups = end.lookups };
}

const char *inside_resolve(struct arena *arena, const struct inside *inside, const char *cwd,
			   const char *path)
{
	return inside_follow(arena, inside, cwd, path).path;
}
