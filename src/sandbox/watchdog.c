#include "sandbox/watchdog.h"

#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"

static uint64_t field_bytes(const char *text, const char *label)
{
	const char *at = strstr(text, label);
	return at ? strtoull(at + strlen(label), NULL, 10) * KIB : 0;
}

struct memory_file {
	struct file_id id;
	uint64_t bytes;
};

/* One look at a sandbox. Files in memory count by their size, whether or not they are mapped. */
struct tally {
	struct arena *arena;
	int root;
	dev_t scratch;
	VEC(struct memory_file) memfds; /* sorted */
};

static void find_memfds(struct tally *tally, const char *pid)
{
	auto_arena struct arena arena = { 0 };
	auto_close int folder = openat(tally->root, arena_printf(&arena, "proc/%s/fd", pid),
				       O_PATH | O_DIRECTORY | O_CLOEXEC);
	string_list names = { 0 };
	list_folder(&arena, folder, ".", &names);
	vec_each(name, &names) {
		char target[sizeof "/memfd:"] = "";
		struct stat st;
		if (readlinkat(folder, *name, target, sizeof target - 1) > 0 &&
		    text_equal(target, "/memfd:") && fstatat(folder, *name, &st, 0) == 0)
			vec_push(tally->arena, &tally->memfds,
				 (struct memory_file){ file_id_of(&st),
						       (uint64_t)st.st_blocks * 512 });
	}
}

static uint64_t file_bytes(struct tally *tally, const string_list *pids)
{
	struct statvfs scratch;
	struct stat st;
	uint64_t total = 0;
	auto_close int shared_memory = open_beneath(tally->root, "dev/shm", O_PATH);
	if (fstatvfs(shared_memory, &scratch) == 0 && fstat(shared_memory, &st) == 0) {
		total = (uint64_t)(scratch.f_blocks - scratch.f_bfree) * scratch.f_frsize;
		tally->scratch = st.st_dev;
	}
	vec_each(pid, pids)
		find_memfds(tally, *pid);
	vec_sort(&tally->memfds, compare_file_ids);
	vec_each(file, &tally->memfds)
		if (file == tally->memfds.at || !same_file(file->id, file[-1].id))
			total += file->bytes;
	return total;
}

/* For a mapping's first line in smaps: addresses, mode, offset, device, inode and name. */
static bool maps_counted_file(const struct tally *tally, char *line)
{
	for (int field = 0; field < 3; field++)
		strsep(&line, " ");
	if (!line)
		return false;
	unsigned major = (unsigned)strtoul(line, &line, 16);
	unsigned minor = (unsigned)strtoul(line + (*line == ':'), &line, 16);
	struct file_id id = { makedev(major, minor), strtoull(line, NULL, 10) };
	return id.dev == tally->scratch ||
	       (tally->memfds.len && bsearch(&id, tally->memfds.at, tally->memfds.len,
					     sizeof *tally->memfds.at, compare_file_ids));
}

/* The process's share of the pages that file_bytes has counted. */
static uint64_t mapped_file_bytes(const struct tally *tally, const char *pid)
{
	auto_buf struct buf text = { 0 };
	uint64_t total = 0, share = 0;
	bool counted = false;
	read_file(tally->root, arena_printf(tally->arena, "proc/%s/smaps", pid), 64 * MIB, &text);
	for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
		if (*line && strchr(DIGITS "abcdef", *line))
			counted = maps_counted_file(tally, line);
		else if (text_starts(line, "Pss:"))
			share = field_bytes(line, "Pss:");
		/* Pages that were copied on write are the process's own. */
		else if (counted && text_starts(line, "Anonymous:") &&
			 share > field_bytes(line, ":"))
			total += share - field_bytes(line, ":");
	}
	return total;
}

static int exact_bytes(const struct tally *tally, const char *pid, uint64_t *bytes)
{
	auto_buf struct buf before = { 0 }, after = { 0 };
	const char *rollup = arena_printf(tally->arena, "proc/%s/smaps_rollup", pid);
	if (read_file(tally->root, rollup, MIB, &before) < 0)
		return -1;
	*bytes = field_bytes(buf_text(&before), "\nPss_Anon:") +
		 field_bytes(buf_text(&before), "\nSwapPss:");
	uint64_t shared = field_bytes(buf_text(&before), "\nPss_Shmem:");
	if (!shared)
		return 0;
	uint64_t counted = mapped_file_bytes(tally, pid);
	/* Without a second reading, a file that was unmapped after the first would count twice. */
	if (read_file(tally->root, rollup, MIB, &after) < 0)
		return -1;
	uint64_t still_shared = field_bytes(buf_text(&after), "\nPss_Shmem:");
	shared = MIN(still_shared, shared);
	*bytes += shared > counted ? shared - counted : 0;
	return 0;
}

/* status is cheap but counts shared pages once for each process; smaps_rollup shares them out. */
static uint64_t process_bytes(const struct tally *tally, const char *pid, bool exactly)
{
	auto_buf struct buf text = { 0 };
	uint64_t bytes = 0;
	if (exactly && exact_bytes(tally, pid, &bytes) == 0)
		return bytes;
	read_file(tally->root, arena_printf(tally->arena, "proc/%s/status", pid), MIB, &text);
	return field_bytes(buf_text(&text), "\nRssAnon:") +
	       field_bytes(buf_text(&text), "\nRssShmem:") +
	       field_bytes(buf_text(&text), "\nVmSwap:");
}

static uint64_t sandbox_bytes(int root, bool exactly)
{
	auto_arena struct arena arena = { 0 };
	struct tally tally = { .arena = &arena, .root = root };
	string_list names = { 0 }, pids = { 0 };
	list_folder(&arena, root, "proc", &names);
	vec_each(name, &names)
		if (text_only(*name, DIGITS))
			vec_push(&arena, &pids, *name);
	uint64_t total = file_bytes(&tally, &pids);
	vec_each(pid, &pids)
		total += process_bytes(&tally, *pid, exactly);
	return total;
}

bool watchdog_over_limit(int sandbox_root, uint64_t limit)
{
	return sandbox_bytes(sandbox_root, false) > limit &&
	       sandbox_bytes(sandbox_root, true) > limit;
}
