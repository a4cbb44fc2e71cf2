/*
 * Finds the guards that a fresh run would not have. A mount follows a file that the host renames,
 * so only the kernel's own list says where they are.
 */
#include <string.h>

#include "base/path.h"
#include "base/units.h"
#include "confine/reguard.h"

static const char *unescape(struct arena *arena, struct slice field)
{
	char *text = arena_strndup(arena, (const char *)field.ptr, field.len), *to = text;
	for (const char *from = text; *from; to++) {
		bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
		*to = (char)(is_escape ? (from[1] & 3) << 6 | (from[2] & 7) << 3 | (from[3] & 7)
				       : *from);
		from += is_escape ? 4 : 1;
	}
	*to = '\0';
	return text;
}

static int compare_guard_paths(const void *left, const void *right)
{
	return path_compare(*(const char *const *)left, *(const char *const *)right);
}

/* A GUARD_COMMITTED is never kept, since git's index may have changed. */
static bool is_wanted(const struct reguard *reguard, const struct share *share, const char *below,
		      const struct stat *st)
{
	const struct guard *guard = share->guards.len
					    ? bsearch(&below, share->guards.at, share->guards.len,
						      sizeof *guard, compare_guard_paths)
					    : NULL;
	if (!is_cover(reguard, st))
		return guard && guard->kind == GUARD_READ_ONLY;
	return guard && guard->kind == GUARD_MASK && !(st->st_mode & 0777);
}

/* The plan speaks only for what the host has there, and the host's own mounts are no guards. */
static bool host_has_same_place(const struct share *share, const char *below, int inner_folder)
{
	const char *name;
	struct stat inner, outer;
	struct statx place;
	auto_close int top = open(share->source, O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_close int folder = open_parent_beneath(top, below, &name);
	return folder >= 0 && fstat(folder, &outer) == 0 && fstat(inner_folder, &inner) == 0 &&
	       same_file(file_id_of(&inner), file_id_of(&outer)) &&
	       statx(folder, name, AT_SYMLINK_NOFOLLOW, 0, &place) == 0 &&
	       !(place.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* Another share would go with a guard that it stands on. */
static bool bears_share(const struct view *view, const char *inside)
{
	return vec_any(share, &view->shares, path_within(inside, share->at));
}

static bool is_stale(const struct reguard *reguard, const struct share *share, const char *inside)
{
	const char *below = path_within(share->at, inside), *name;
	struct stat st;
	if (!below || bears_share(reguard->view, inside) ||
	    is_under_other_share(reguard->view, share, inside))
		return false;
	auto_close int folder = open_parent_beneath(reguard->root, inside + 1, &name);
	return folder >= 0 && fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	       !is_wanted(reguard, share, below, &st) && host_has_same_place(share, below, folder);
}

int find_stale_guards(struct arena *arena, const struct reguard *reguard, const share_list *wanted,
		      string_list *stale, struct error *err)
{
	auto_buf struct buf text = { 0 };
	if (read_file(AT_FDCWD, arena_printf(arena, "/proc/%d/mountinfo", reguard->process->pid),
		      GIB, &text) < 0)
		return fail_errno(err, "cannot list the sandbox's mounts");
	for (struct slice rest = slice_of(&text), line; slice_take_until(&rest, '\n', &line);) {
		struct slice field = { 0 };
		for (int i = 0; i < 5; i++)
			slice_take_until(&line, ' ', &field);
		const char *inside = unescape(arena, field);
		vec_each(share, wanted)
			if (is_stale(reguard, share, inside))
				vec_push(arena, stale, inside);
	}
	vec_sort(stale, compare_guard_paths);
	return 0;
}
