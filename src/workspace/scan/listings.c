/* What the scan saw of the roots that get a private view, so that none is walked twice. */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#include "base/path.h"
#include "workspace/scan/scan.h"
#include "workspace/view/examine.h"

#define FOREIGN "has another owner or group"

enum {
	LONGEST_PUT_OFF = 1024,
	UNEXAMINED = 1 << 30 /* among an entry's flags, until listing_examine */
};

/* An overlay can change only files whose owner and group its mounter has. */
static bool is_own(const struct scan *scan, const struct stat *st)
{
	const struct plan *plan = scan->plan;
	const struct share *share =
		&plan->shares.at[scan->survey.root - plan->sweep.rules.roots.at];
	return share->id_mapped ? st->st_uid == share->st.st_uid && st->st_gid == share->st.st_gid
				: st->st_uid == plan->identity.host_uid &&
					  st->st_gid == plan->identity.host_gid;
}

static bool is_mount_point(const struct walk_entry *entry)
{
	struct statx st;
	return statx(entry->folder->fd, entry->name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, 0,
		     &st) == 0 &&
	       st.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static const char *find_obstacle(const struct scan *scan, const struct walk_entry *entry,
				 const struct stat *st)
{
	if (entry->type == DT_DIR && is_mount_point(entry))
		return "is a mount point";
	if (entry->type == DT_DIR && st->st_mode & S_ISGID)
		return "is setgid";
	if (entry->flags & IN_HIDDEN && !(entry->flags & IN_SHOWN) && entry->type != DT_DIR)
		return NULL;
	return is_own(scan, st) ? NULL : FOREIGN;
}

bool listing_can_put_off(const struct scan *scan, const struct walk_entry *entry)
{
	return scan->listing && scan->listing->entries.len >= EXAMINED_AT_ONCE &&
	       entry->type == DT_REG && strlen(entry->path) <= LONGEST_PUT_OFF;
}

int listing_add(struct scan *scan, const struct walk_entry *entry, const struct stat *st,
		struct error *err)
{
	struct listing *listing = scan->listing;
	const char *obstacle = listing->no_overlay || !st ? NULL : find_obstacle(scan, entry, st);
	const char *path = arena_strdup(scan->arena, entry->path);
	struct original file =
		st ? original_of(path, st) : (struct original){ path, .flags = UNEXAMINED };
	if (stage_check_size(listing->entries.len, &listing->path_bytes, entry->path, err) < 0)
		return fail_adding(err, "leave folders out with workspace.hide, or use --direct");
	if (obstacle)
		listing->no_overlay = arena_printf(scan->arena, "%s %s", entry->path, obstacle);
	file.flags |= scan->is_suspect && entry->type == DT_REG ? SUSPECT : 0;
	vec_push(scan->arena, &listing->entries, file);
	return 0;
}

/* It leaves those that the scan must know of. */
static void examine_plain_file(const void *scan, struct examiner *examiner, struct original *entry)
{
	struct stat st;
	if (entry->flags == UNEXAMINED && examine(examiner, entry->path, &st) == 0 &&
	    S_ISREG(st.st_mode) && st.st_nlink == 1 && is_own(scan, &st))
		*entry = original_of(entry->path, &st);
}

int listing_examine(struct scan *scan, int root, struct error *err)
{
	struct listing *listing = scan->listing;
	struct examiner examiner = { root, -1 };
	struct stat st;
	int status = 0;
	if (listing->entries.len <= EXAMINED_AT_ONCE)
		return 0;
	examine_all(root, &listing->entries, examine_plain_file, scan);
	vec_each(entry, &listing->entries) {
		if (entry->flags != UNEXAMINED || status < 0)
			continue;
		int found = examine(&examiner, entry->path, &st);
		if (found < 0 && errno != ENOENT && errno != ENOTDIR)
			status = fail_errno(err, "cannot examine %s", entry->path);
		if (found < 0 || !S_ISREG(st.st_mode))
			continue;
		*entry = original_of(entry->path, &st);
		if (!listing->no_overlay && !is_own(scan, &st))
			listing->no_overlay = arena_printf(scan->arena, "%s " FOREIGN, entry->path);
		if (st.st_nlink > 1 && scan->survey.root->write)
			vec_push(scan->arena, &scan->hard_links,
				 (struct hard_link){ path_join(scan->arena, scan->survey.root->path,
							       entry->path),
						     file_id_of(&st), st.st_nlink });
	}
	examiner_close(&examiner);
	return status;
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
		if ((hidden && path_within(hidden, entry->path)) || entry->flags == UNEXAMINED ||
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
	vec_each(listing, &plan->listings)
		leave_out_hidden(&listing->entries, &plan->shares.at[listing - plan->listings.at]);
}
