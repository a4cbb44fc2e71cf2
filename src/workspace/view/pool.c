#include "workspace/view/pool.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include "base/digest.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/walk.h"
#include "workspace/view/trash.h"

#define POOL_FOLDER "copies-v1"

enum {
	ENTRIES_VERSION = 2,
	LEAST_ENTRIES = 200, /* fewer are copied as fast as they are checked */
	MOST_SCRUBBED_AT_ONCE = 2000,
	MOST_COPIES = 8,
	LONGEST_KEPT_MS = 7 * 24 * 3600 * 1000,
	LOCK_TIMEOUT_MS = 60000
};

/* A copy's name says whose it is, and then in which boot it was written. */
static const char *name_start(const struct stage *stage, bool with_boot)
{
	auto_buf struct buf boot = { 0 };
	if (with_boot)
		read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", 64, &boot);
	const char *whose = arena_printf(stage->arena, "%u:%u:%s", stage->owner.uid,
					 stage->owner.gid, stage->workspace);
	return arena_printf(stage->arena, "%s-%.8s", short_digest(whose).text, buf_text(&boot));
}

static int strip_attributes(void *user, struct walk_folder *folder, struct error *err)
{
	static char names[XATTR_LIST_MAX];
	ssize_t len = flistxattr(folder->fd, names, sizeof names);
	if (!(folder->st.st_mode & S_IWUSR) &&
	    fchmod(folder->fd, (folder->st.st_mode & 0777) | S_IRWXU) < 0)
		return fail_errno(err, "cannot open up %s", folder->path);
	for (const char *name = names; name < names + MAX(len, 0); name += strlen(name) + 1)
		if (!text_starts(name, "security.") && fremovexattr(folder->fd, name) < 0)
			return fail_errno(err, "cannot clear %s", folder->path);
	return WALK_ON;
}

/* A time of change cannot be set back, so what has the one from its copying is untouched. */
static int scrub_entry(void *baseline, struct walk_entry *entry, struct error *err)
{
	struct original *original = originals_find(baseline, entry->path);
	struct stat st;
	if (original && original->is_untouched) {
		original_list all = originals_from(baseline, original);
		vec_each(one, &all)
			one->seen = true;
		return WALK_SKIP;
	}
	if (fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return fail_errno(err, "cannot examine %s", entry->path);
	bool is_clean =
		original && !(original->flags & LEFT_OUT) &&
		(S_ISDIR(st.st_mode)
			 ? S_ISDIR(original->mode) && st.st_mode == carried_mode(&st)
			 : !(original->flags & USED) && stamp_matches(original->in_copy, &st) &&
				   st.st_size == original->size);
	if (!is_clean)
		return tree_remove(entry->folder->fd, entry->name, err) < 0 ? WALK_FAIL : WALK_SKIP;
	original->seen = true;
	return WALK_ON;
}

/* A folder is noted as it is now, so that the next refresh sees how it differs from the host's. */
static int note_folder(void *baseline, struct walk_entry *entry, struct error *err)
{
	struct original *original = originals_find(baseline, entry->path);
	struct stat st;
	if (fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return fail_errno(err, "cannot examine %s", entry->path);
	*original = original_of(original->path, &st);
	original->seen = true;
	if (!stamp_is_racy(stamp_of(&st)))
		original->in_copy = stamp_of(&st);
	return WALK_ON;
}

/* Leaves only what no sandbox has touched, so that no run can leave anything for the next. */
static int scrub(int copy, original_list *baseline, struct error *err)
{
	struct walker walker = { .user = baseline,
				 .force = true,
				 .visit = scrub_entry,
				 .enter = strip_attributes,
				 .leave = note_folder };
	size_t kept = 0;
	vec_each(original, baseline)
		original->seen = false;
	auto_close int tree = open_beneath(copy, STAGE_TREE, O_PATH | O_DIRECTORY);
	if (tree < 0 || walk_tree(tree, &walker, err) < 0)
		return -1;
	vec_each(original, baseline) {
		original->flags &= ~(unsigned)SETTLED;
		if (original->seen)
			baseline->at[kept++] = *original;
	}
	if (kept < baseline->len)
		memset(baseline->at + kept, 0, (baseline->len - kept) * sizeof *baseline->at);
	baseline->len = kept;
	return 0;
}

static bool take_one(struct stage *stage, int pool, const char *name, int timeout_ms)
{
	struct error err;
	auto_close int copy = open_beneath(pool, name, O_RDONLY | O_DIRECTORY);
	if (copy < 0 || flock_within(copy, LOCK_EX, timeout_ms) < 0 ||
	    renameat2(pool, name, stage->run->dir, stage->folder, RENAME_NOREPLACE) < 0)
		return false;
	/* After a power cut, its files may be shorter than its baseline says. */
	bool is_of_this_boot = text_starts(name, name_start(stage, true));
	struct stat st;
	if (baseline_read(stage->lasting, copy, ENTRIES_VERSION, &stage->baseline, &err) == 0 &&
	    (is_of_this_boot || scrub(copy, &stage->baseline, &err) == 0)) {
		if (is_of_this_boot && stage->version == ENTRIES_VERSION &&
		    fstatat(copy, BASELINE_FILE, &st, 0) == 0)
			stage->saved = stamp_of(&st);
		return true;
	}
	stage->baseline = (original_list){ 0 };
	trash_put(stage->run, stage->run->dir, stage->folder, &err);
	return false;
}

bool pool_take(struct stage *stage)
{
	string_list names = { 0 };
	auto_close int store = run_open_store(stage->run);
	auto_close int pool = open_beneath(store, POOL_FOLDER, O_PATH | O_DIRECTORY);
	const char *start = name_start(stage, false);
	list_folder(stage->arena, pool, ".", &names);
	/* One that is still being scrubbed is ready sooner than a new one. */
	return vec_any(name, &names,
		       text_starts(*name, start) && take_one(stage, pool, *name, 0)) ||
	       vec_any(name, &names,
		       text_starts(*name, start) && take_one(stage, pool, *name, LOCK_TIMEOUT_MS));
}

/* On tmpfs a copy takes memory, and a write through a mapping can leave no trace. */
bool pool_wants(const struct stage *stage)
{
	struct statfs disk;
	return stage->is_whole_copy && stage->baseline.len >= LEAST_ENTRIES &&
	       fstatfs(stage->dir, &disk) == 0 && disk.f_type != TMPFS_MAGIC &&
	       (uint64_t)disk.f_bavail * (uint64_t)disk.f_frsize >= GIB;
}

static void finish_copy(struct stage *stage, int store, int copy)
{
	struct error err;
	int status = scrub(copy, &stage->baseline, &err);
	struct stage kept = { .baseline = stage->baseline, .version = ENTRIES_VERSION };
	if (status < 0 || replace_file_by(copy, BASELINE_FILE, baseline_write, &kept) < 0)
		tree_remove(copy, STAGE_TREE, &err);
	flock(copy, LOCK_UN);
	pool_prune(store, 0);
}

void pool_put(struct stage *stage, const char *name)
{
	static unsigned serial;
	const char *own = arena_printf(stage->arena, "%s-%s-%u", name_start(stage, true),
				       stage->run->id, serial++);
	auto_close int store = run_open_store(stage->run);
	auto_close int pool = make_dirs_beneath(store, POOL_FOLDER, 0700);
	auto_close int copy =
		mkdirat(pool, own, 0700) < 0 ? -1 : open_beneath(pool, own, O_RDONLY | O_DIRECTORY);
	if (copy < 0 || fchmodat(stage->dir, name, S_IRWXU, 0) < 0 || flock(copy, LOCK_EX) < 0 ||
	    renameat(stage->dir, name, copy, STAGE_TREE) < 0) {
		unlinkat(pool, own, AT_REMOVEDIR);
		return;
	}
	int detached = stage->baseline.len + stage->added_entries > MOST_SCRUBBED_AT_ONCE
			       ? detach_helper((int[]){ store, copy }, 2)
			       : -1;
	if (detached <= 0)
		finish_copy(stage, store, copy);
	if (detached == 0)
		_exit(0);
}

struct kept_copy {
	int64_t used_ms;
	const char *name;
};

static int compare_newest_first(const void *left, const void *right)
{
	const struct kept_copy *a = left, *b = right;
	return (a->used_ms < b->used_ms) - (a->used_ms > b->used_ms);
}

void pool_prune(int store, int64_t before_ms)
{
	auto_arena struct arena arena = { 0 };
	VEC(struct kept_copy) copies = { 0 };
	string_list names = { 0 };
	struct stat st;
	struct error err;
	auto_close int pool = open_beneath(store, POOL_FOLDER, O_PATH | O_DIRECTORY);
	before_ms = MAX(before_ms, wall_clock_ms() - LONGEST_KEPT_MS);
	list_folder(&arena, pool, ".", &names);
	vec_each(name, &names)
		if (fstatat(pool, *name, &st, 0) == 0)
			vec_push(&arena, &copies,
				 (struct kept_copy){ nanoseconds(st.st_mtim) / 1000000, *name });
	vec_sort(&copies, compare_newest_first);
	vec_each(old, &copies) {
		auto_close int copy =
			old->used_ms <= before_ms || old - copies.at >= MOST_COPIES
				? open_beneath(pool, old->name, O_RDONLY | O_DIRECTORY)
				: -1;
		if (copy >= 0 && flock_within(copy, LOCK_EX, LOCK_TIMEOUT_MS) == 0)
			trash_put_in(store, pool, old->name, &err);
	}
}
