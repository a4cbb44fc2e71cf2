#include "workspace/view/growth.h"

#include <stdio.h>
#include <sys/param.h>
#include <sys/statvfs.h>

#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/walk.h"
#include "record/result.h"
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum {
	LEAST_COST = 4096,
	/* Space that others free can hide growth, so now and then there is a walk anyway. */
	LEAST_PAUSE_MS = 5000,
	PAUSE_FACTOR = 100,
	HURRIED_FACTOR = 20,
	ENTRIES_A_MS = 500,
	MOST_FAILURES = 20,
	/* On a small disk, most of what is free is left for the work. */
	RESERVED_SHARE = 8,
	RESERVED_FILES = 32,
	KEPT_RESERVE = 16 << 10,
	UNDO_RESERVE = 128 << 10,
	LEAST_FREE_BYTES = 1 << 20,
	LEAST_FREE_FILES = 8
};

uint64_t growth_cost(const struct stat *st)
{
	uint64_t bytes = (uint64_t)st->st_blocks * 512;
	if (!S_ISDIR(st->st_mode) && st->st_nlink > 1)
		bytes /= st->st_nlink;
	return MAX(bytes, LEAST_COST);
}

static void add_loss(struct growth *growth)
{
	struct statvfs disk;
	if (fstatvfs(growth->tree, &disk) < 0 || !disk.f_blocks) {
		growth->walk_by = 0;
		return;
	}
	uint64_t free_bytes = (uint64_t)disk.f_bfree * disk.f_frsize;
	if (free_bytes < growth->free_bytes)
		growth->at_most += growth->free_bytes - free_bytes;
	/* Nothing names the files that a jail writes, so space that was freed soon needs a walk. */
	if (growth->owner && free_bytes > growth->free_bytes)
		growth->walk_by = MIN(growth->walk_by, growth->cheap_from);
	if (disk.f_ffree < growth->free_files)
		growth->at_most += (growth->free_files - disk.f_ffree) * LEAST_COST;
	growth->free_bytes = free_bytes;
	growth->free_files = disk.f_ffree;
}

static void plan_next_walk(struct growth *growth, int64_t walk_ms)
{
	growth->cheap_from = steady_clock_ms() + GROWTH_PERIOD_MS + HURRIED_FACTOR * walk_ms;
	growth->walk_by = steady_clock_ms() + LEAST_PAUSE_MS + PAUSE_FACTOR * walk_ms;
}

void growth_begin(struct growth *growth, uint64_t bytes, size_t entries, uint64_t limit)
{
	growth->allowed = bytes + limit;
	growth->at_most = bytes;
	plan_next_walk(growth, (int64_t)entries / ENTRIES_A_MS);
	add_loss(growth);
}

void growth_allow(struct growth *growth, int64_t bytes)
{
	growth->allowed += (uint64_t)MAX(bytes, 0);
}

void growth_note_written(struct growth *growth, const char *path)
{
	struct stat st;
	if (growth->at_most > growth->allowed)
		return;
	auto_close int file = open_beneath(growth->tree, path, O_PATH | O_NOFOLLOW);
	if (file >= 0 && fstat(file, &st) == 0)
		growth->at_most += growth_cost(&st);
	else if (errno != ENOENT)
		growth->walk_by = 0;
}

struct tally {
	uint64_t bytes, allowed;
	int64_t since;
};

static int count_entry(void *user, struct walk_entry *entry, struct error *err)
{
	struct tally *tally = user;
	struct stat st;
	if (tally->bytes > tally->allowed)
		return WALK_SKIP;
	if (fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) == 0)
		tally->bytes += S_ISCHR(st.st_mode) || nanoseconds(st.st_ctim) < tally->since
					? 0
					: growth_cost(&st); /* a whiteout takes no room */
	else if (errno != ENOENT)
		return fail_errno(err, "cannot examine %s", entry->path);
	return WALK_ON;
}

struct nameless {
	uint64_t ino, bytes;
};
typedef VEC(struct nameless) nameless_list;

static int compare_nameless(const void *left, const void *right)
{
	const struct nameless *a = left, *b = right;
	return (a->ino > b->ino) - (a->ino < b->ino);
}

static void find_nameless(struct arena *arena, int root, const char *pid, const struct statx *top,
			  bool on_any_mount, nameless_list *files)
{
	auto_arena struct arena own = { 0 };
	auto_close int folder =
		open_beneath(root, arena_printf(&own, "proc/%s/fd", pid), O_PATH | O_DIRECTORY);
	string_list names = { 0 };
	list_folder(&own, folder, ".", &names);
	vec_each(name, &names) {
		struct statx st;
		if (statx(folder, *name, AT_STATX_DONT_SYNC, STATX_BASIC_STATS | STATX_MNT_ID,
			  &st) == 0 &&
		    st.stx_nlink == 0 &&
		    (on_any_mount ? st.stx_dev_major == top->stx_dev_major &&
					    st.stx_dev_minor == top->stx_dev_minor
				  : st.stx_mnt_id == top->stx_mnt_id))
			vec_push(arena, files,
				 (struct nameless){ st.stx_ino, st.stx_blocks * 512 });
	}
}

/* Files that were deleted, or never had a name, take space while a process has them open. */
static uint64_t nameless_bytes(const struct growth *growth, pid_t init)
{
	auto_arena struct arena arena = { 0 };
	auto_close int root = open_root_of(init);
	auto_close int top = open_beneath(root, growth->at + 1, O_PATH);
	string_list pids = { 0 };
	nameless_list files = { 0 };
	struct statx st, disk;
	uint64_t total = 0;
	if (top < 0 || statx(top, "", AT_EMPTY_PATH, STATX_MNT_ID, &st) < 0)
		return 0;
	list_folder(&arena, root, "proc", &pids);
	/* The copies beside a writable root are other mounts of its disk. */
	bool has_copies = growth->owner && statx(growth->tree, "", AT_EMPTY_PATH, 0, &disk) == 0;
	vec_each(pid, &pids) {
		if (text_only(*pid, DIGITS))
			find_nameless(&arena, root, *pid, &st, growth->has_other_mounts, &files);
		if (text_only(*pid, DIGITS) && has_copies)
			find_nameless(&arena, root, *pid, &disk, true, &files);
	}
	vec_sort(&files, compare_nameless);
	vec_each(file, &files)
		if (file == files.at || file->ino != file[-1].ino)
			total += file->bytes;
	return total;
}

static int count(const struct growth *growth, pid_t init, struct tally *tally, struct error *err)
{
	*tally = (struct tally){ nameless_bytes(growth, init), growth->allowed, growth->since };
	struct walker walker = {
		.user = tally, .force = true, .restless = true, .visit = count_entry
	};
	return walk_tree(growth->tree, &walker, err);
}

/* Only in the jail's user namespace can all of its users' folders and descriptors be read. */
static int count_as_owner(const struct growth *growth, pid_t init, struct tally *tally,
			  struct error *err)
{
	struct {
		struct tally tally;
		struct error err;
	} *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			 -1, 0);
	int status = -1;
	pid_t pid = shared == MAP_FAILED ? -1 : fork();
	if (pid == 0)
		_exit(geteuid() && setns(*growth->owner, CLONE_NEWUSER) < 0 && errno != ESRCH
			      ? !!fail_errno(&shared->err, "cannot enter the sandbox's namespace")
			      : !!count(growth, init, &shared->tally, &shared->err));
	if (pid < 0 || waitpid(pid, &status, 0) < 0)
		error_format(err, errno, "cannot start a process");
	else if (status)
		*err = shared->err;
	if (shared != MAP_FAILED) {
		*tally = shared->tally;
		munmap(shared, sizeof *shared);
	}
	return status ? -1 : 0;
}

int growth_check(struct growth *growth, pid_t init, int64_t now, struct error *err)
{
	add_loss(growth);
	if (now < growth->rest_until ||
	    (growth->at_most <= growth->allowed && now < growth->walk_by))
		return 0;
	struct tally tally = { 0 };
	int status = (growth->owner ? count_as_owner : count)(growth, init, &tally, err);
	/* The supervisor has other work, so walks get half of its time at most. */
	int64_t took = steady_clock_ms() - now;
	growth->rest_until = now + 2 * took;
	if (tally.bytes > growth->allowed)
		return 1;
	if (status < 0)
		return ++growth->failures < MOST_FAILURES
			       ? 0
			       : fail_within(err, "cannot hold %s to limits.disk",
					     growth->owner ? "the writable root" : "the workspace");
	growth->failures = 0;
	growth->at_most = tally.bytes;
	plan_next_walk(growth, took);
	return 0;
}

int growth_begin_for_jail(struct growth *growth, pid_t init, const int *pidfd, uint64_t limit,
			  struct error *err)
{
	*growth = (struct growth){ growth->tree, "/", .owner = pidfd, .allowed = UINT64_MAX };
	if (growth->tree < 0)
		return fail_errno(err, "cannot hold the guest's files to limits.disk");
	if (growth_check(growth, init, steady_clock_ms(), err) < 0 || growth->failures)
		return -1;
	growth_begin(growth, growth->at_most, 0, limit);
	return 0;
}

static struct short_text spare_file(unsigned number)
{
	struct short_text name;
	snprintf(name.text, sizeof name.text, RESERVE_FILE ".%u", number);
	return name;
}

void growth_take_reserve(struct growth *growth, int stage_dir, uint64_t bytes)
{
	struct statvfs disk;
	if (fstatvfs(stage_dir, &disk) < 0)
		return;
	uint64_t spare_bytes = (uint64_t)disk.f_bavail * disk.f_frsize / RESERVED_SHARE,
		 spare_files = disk.f_favail / RESERVED_SHARE;
	auto_close int file =
		openat(stage_dir, RESERVE_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (file >= 0 && spare_bytes)
		(void)posix_fallocate(file, 0, (off_t)MIN(bytes, spare_bytes));
	/* Each slows the start, and most disks have more inodes than limits.disk lets a run use. */
	if (disk.f_favail / 2 < growth->allowed / LEAST_COST)
		for (unsigned i = 0; i < MIN(spare_files, RESERVED_FILES); i++)
			create_file(stage_dir, spare_file(i).text, 0600, "", 0);
	growth->least_bytes = MIN(spare_bytes, LEAST_FREE_BYTES);
	growth->least_files = MIN(spare_files, LEAST_FREE_FILES);
}

bool growth_has_filled_disk(const struct growth *growth)
{
	struct statvfs disk;
	return fstatvfs(growth->tree, &disk) == 0 &&
	       ((uint64_t)disk.f_bavail * disk.f_frsize < growth->least_bytes ||
		disk.f_favail < growth->least_files);
}

void growth_release_reserve(int stage_dir, bool is_disk_full)
{
	auto_close int file = openat(stage_dir, RESERVE_FILE, O_WRONLY | O_CLOEXEC);
	for (unsigned i = 0; unlinkat(stage_dir, spare_file(i).text, 0) == 0;)
		i++;
	if (file >= 0 && ftruncate(file, KEPT_RESERVE) < 0)
		unlinkat(stage_dir, RESERVE_FILE, 0);
	auto_close int undo =
		file >= 0 && is_disk_full
			? openat(stage_dir, UNDO_RESERVE_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)
			: -1;
	if (undo >= 0)
		(void)posix_fallocate(undo, 0, UNDO_RESERVE);
}
