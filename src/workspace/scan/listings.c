/* What the scan saw of the roots that get a private view, so that none is walked twice. */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#include "base/path.h"
#include "workspace/scan/scan.h"

static bool is_mount_point(const struct walk_entry *entry)
{
	struct statx st;
	return statx(entry->folder->fd, entry->name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, 0,
		     &st) == 0 &&
	       st.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

/* An overlay can change only files whose owner and group its mounter has. */
static const char *find_obstacle(const struct scan *scan, const struct walk_entry *entry,
				 const struct stat *st)
{
	const struct plan *plan = scan->plan;
	const struct share *share =
		&plan->shares.at[scan->survey.root - plan->sweep.rules.roots.at];
	if (entry->type == DT_DIR && is_mount_point(entry))
		return "is a mount point";
	if (entry->type == DT_DIR && st->st_mode & S_ISGID)
		return "is setgid";
	if (entry->flags & IN_HIDDEN && !(entry->flags & IN_SHOWN) && entry->type != DT_DIR)
		return NULL;
	bool is_own = share->id_mapped
			      ? st->st_uid == share->st.st_uid && st->st_gid == share->st.st_gid
			      : st->st_uid == plan->identity.host_uid &&
					st->st_gid == plan->identity.host_gid;
	return is_own ? NULL : "has another owner or group";
}

int listing_add(struct scan *scan, const struct walk_entry *entry, const struct stat *st,
		struct error *err)
{
	struct listing *listing = scan->listing;
	const char *obstacle = listing->no_overlay ? NULL : find_obstacle(scan, entry, st);
	struct original file = original_of(arena_strdup(scan->arena, entry->path), st);
	if (stage_check_size(listing->entries.len, &listing->path_bytes, entry->path, err) < 0)
		return fail_adding(err, "leave folders out with workspace.hide, or use --direct");
	if (obstacle)
		listing->no_overlay = arena_printf(scan->arena, "%s %s", entry->path, obstacle);
	file.flags = scan->is_suspect && entry->type == DT_REG ? SUSPECT : 0;
	vec_push(scan->arena, &listing->entries, file);
	return 0;
}

/* The walk may have listed what a link elsewhere then turned out to hide. */
static void leave_out_hidden(original_list *entries, const struct share *share)
{
	size_t kept = 0;
	const char *hidden = NULL;
	vec_each(guard, &share->guards) {
		struct original *entry = guard->kind >= GUARD_COMMITTED
						 ? originals_find(entries, guard->path)
						 : NULL;
		if (entry)
			entry->flags = LEFT_OUT;
	}
	vec_each(entry, entries) {
		if ((hidden && path_within(hidden, entry->path)) ||
		    is_draft_name(path_name(entry->path)))
			continue;
		hidden = entry->flags & LEFT_OUT ? entry->path : NULL;
		entries->at[kept++] = *entry;
	}
	if (kept < entries->len)
		memset(entries->at + kept, 0, (entries->len - kept) * sizeof *entries->at);
	entries->len = kept;
}

void listings_finish(struct plan *plan)
{
	vec_each(listing, &plan->listings) {
		vec_sort(&listing->entries, compare_paths);
		leave_out_hidden(&listing->entries, &plan->shares.at[listing - plan->listings.at]);
	}
}
